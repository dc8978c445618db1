#include "capture/events/kvm_events.h"
#include "capture/guests/device_log.h"
#include "cli/options/perf_leftovers.h"
#include "cli/recording.h"

#define EVERY_EXIT "every exit is recorded; to take samples, use `kvmscope record`"

static const struct ks_option options[] = {
	KS_OPT_INCLUDE(ks_capture_options, .pick = "--event", .value = "KIND|EVENT,...",
		       .help = "with a KIND, record only what `stat report --event KIND` needs; "
			       "with an EVENT, record it too"),
	KS_OPT_INCLUDE(ks_record_options),
	KS_OPT_USE(struct ks_record_args, no_bpf, ks_event_source_option),
	KS_OPT_REFUSED("freq", 'F', EVERY_EXIT),
	KS_OPT_NO_OPS(ks_sampling_options, "--count", .value = "1",
		      .help = "every exit is recorded"),
	KS_OPT_INCLUDE(ks_record_leftovers),
	{ 0 },
};

static int add_events(struct ks_event_list *events, const void *kinds, struct ks_error *err)
{
	return ks_event_list_add_kvm_kinds(events, *(const unsigned int *)kinds, err);
}

static void count_back(struct ks_event_qualifiers *qualifiers, size_t removed)
{
	KS_VEC_FOR_EACH(qualifier, qualifiers)
		qualifier->after -= qualifier->after > removed;
}

/* Takes each --event that lists kinds of report out of @args, and returns the set of those. */
static unsigned int take_kinds(struct ks_record_args *args)
{
	unsigned int kinds = 0;
	size_t kept = 0;

	KS_VEC_FOR_EACH(text, &args->events) {
		unsigned int named = ks_kvm_kinds_named(*text);

		kinds |= named;
		if (named) {
			count_back(&args->scope.filters, kept);
			count_back(&args->scope.cgroups, kept);
		} else {
			args->events.items[kept++] = *text;
		}
	}
	args->events.len = kept;
	return kinds;
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *chosen KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_annotators_add_device_names(annotators);
	return 0;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const char *count = ks_option_value(cli->options, "--count");
	struct ks_record_args args = *(const struct ks_record_args *)parsed;
	unsigned int kinds = take_kinds(&args) ?: KS_ALL_KVM_KINDS;
	struct ks_record_plan plan = { .add_events = add_events,
				       .context = &kinds,
				       .add_annotators = add_annotators,
				       .needs_vm = true };

	if (count && strcmp(count, "1") != 0 && strcmp(count, "0") != 0)
		return ks_fail(err, -EINVAL, "--count is not supported: " EVERY_EXIT);
	return ks_cli_record(cli, &args, &plan, err);
}

const struct ks_command ks_cmd_stat_record = {
	.name = "stat record",
	.summary = "record every exit into a file",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "every VM's exits for five seconds", "kvmscope stat record -a sleep 5" },
		{ "one VM's exits, until Ctrl-C", "kvmscope stat record --vm web" },
		{ "only exits and entries, which costs least", "kvmscope stat record --event vmexit" },
	},
	.options = options,
	.args_size = sizeof(struct ks_record_args),
	.run = run,
};
