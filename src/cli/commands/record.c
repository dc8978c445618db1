#include "cli/recording.h"
#include "live/evidence.h"

struct record_args {
	struct ks_record_args record;
	bool full;
};

static const struct ks_option options[] = {
	KS_OPT(struct record_args, full, .name = "full",
	       .help = "also call stacks, exits and scheduling: all that any report needs"),
	KS_OPT_USE(struct record_args, record, ks_record_options),
	KS_OPT_USE(struct record_args, record, ks_sampling_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct record_args *args = parsed;
	struct ks_record_args record = args->record;
	struct ks_record_plan plan = { 0 };
	bool has_limits = ks_trigger_limits_are_set(record.series.limits);

	if (!record.call_chains && ks_option_is_given(cli->options, "--call-graph"))
		ks_options_ignore(cli->options, "-g", "--call-graph no");
	/* A dump is for finding out what happened, so it holds all unless -e says otherwise. */
	if (args->full || (record.series.keep_ns && (!record.events.len || has_limits))) {
		if (!record.call_chains)
			ks_options_ignore(cli->options, "--call-graph", "--full");
		if (record.target.cpus.len || record.target.tids.len)
			return ks_fail(err, -EINVAL,
				       "%s follows whole VMs over all CPUs; choose them with "
				       "--vm or -p",
				       args->full ? "--full" : "--keep");
		ks_cover_whole_vms(&record);
		plan = ks_evidence_plan();
		plan.call_chains = true;
	}
	plan.needs_vm = !ks_wants_host(&record.guest);
	return ks_cli_record(cli, &record, &plan, err);
}

const struct ks_command ks_cmd_record = {
	.name = "record",
	.summary = "sample what guests and host run, into a file",
	.topic = KS_TOPIC_PROFILE,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "sample every guest for ten seconds", "kvmscope record -a sleep 10" },
		{ "one VM, and the host's work for it, with call stacks, until Ctrl-C",
		  "kvmscope --host --guest record -g --vm web" },
		{ "samples, exits and scheduling in one compressed file",
		  "kvmscope record --full -z sleep 5" },
		{ "write the last ten seconds whenever a vCPU stalls for 200 ms",
		  "kvmscope record --keep 10s --trigger stall=200ms" },
	},
	.options = options,
	.args_size = sizeof(struct record_args),
	.run = run,
};
