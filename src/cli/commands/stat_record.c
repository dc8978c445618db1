#include "capture/events/kvm_events.h"
#include "capture/guests/device_log.h"
#include "cli/recording.h"

#define EVERY_EXIT "every exit is recorded; to take samples, use `kvmscope record`"

static const struct ks_option options[] = {
	KS_OPT_INCLUDE(ks_record_options),
	KS_OPT_REFUSED("freq", 'F', EVERY_EXIT),
	KS_OPT_NO_OPS(ks_sampling_options, "--count", .value = "1",
		      .help = "every exit is recorded"),
	{ 0 },
};

static int add_events(struct ks_event_list *events, const void *context KS_UNUSED,
		      struct ks_error *err)
{
	return ks_event_list_add_kvm(events, err);
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *chosen KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_annotators_add_device_names(annotators);
	return 0;
}

static int run(struct ks_cli *cli, const void *args, struct ks_error *err)
{
	const char *count = ks_option_value(cli->options, "--count");
	struct ks_record_plan plan = { .add_events = add_events,
				       .add_annotators = add_annotators,
				       .needs_vm = true };

	if (count && strcmp(count, "1") != 0 && strcmp(count, "0") != 0)
		return ks_fail(err, -EINVAL, "--count is not supported: " EVERY_EXIT);
	return ks_cli_record(cli, args, &plan, err);
}

const struct ks_command ks_cmd_stat_record = {
	.name = "stat record",
	.summary = "record every exit into a file",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "every VM's exits for five seconds", "kvmscope stat record -a sleep 5" },
		{ "one VM's, until Ctrl-C", "kvmscope stat record --vm web" },
	},
	.options = options,
	.args_size = sizeof(struct ks_record_args),
	.run = run,
};
