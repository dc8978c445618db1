#include "cli/options/off_cpu_options.h"
#include "cli/options/perf_leftovers.h"
#include "cli/recording.h"
#include "live/evidence.h"
#include "perfdata/chunks/wait_chunks.h"

struct record_args {
	struct ks_record_args record;
	bool full;
	unsigned int off_cpu;
};

static const struct ks_option options[] = {
	KS_OPT(struct record_args, full, .name = "full",
	       .help = "also record call stacks, exits and scheduling, so that every report works"),
	KS_OPT_OFF_CPU(struct record_args, off_cpu, "all",
		       "also sample where guests' tasks wait: blocked, sleeping, idle or all"),
	KS_OPT_USE(struct record_args, record, ks_record_options),
	KS_OPT_USE(struct record_args, record.no_bpf, ks_event_source_option),
	KS_OPT_USE(struct record_args, record, ks_sampling_options),
	KS_OPT_INCLUDE(ks_record_leftovers),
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
		plan.off_cpu = KS_WAIT_BIT(KS_WAIT_BLOCKED);
	}
	if (args->off_cpu && record.guest.symbols.no_guest_memory)
		return ks_fail(err, -EINVAL,
			       "--off-cpu finds sleeping tasks in the guests' memory; leave out "
			       "--no-guest-memory");
	plan.off_cpu |= args->off_cpu;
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
		{ "where one VM's tasks wait, too", "kvmscope record --off-cpu --vm db sleep 10" },
		{ "samples, exits and scheduling in one compressed file",
		  "kvmscope record --full -z sleep 5" },
		{ "write the last ten seconds whenever a vCPU stalls for 200 ms",
		  "kvmscope record --keep 10s --trigger stall=200ms" },
	},
	.options = options,
	.args_size = sizeof(struct record_args),
	.run = run,
};
