#include "cli/options/perf_leftovers.h"
#include "cli/recording.h"

#define EVERY_EVENT "every event is recorded; to take samples, use `kvmscope record`"

static const struct ks_option options[] = {
	KS_OPT_REFUSED("cpu", 'C', "vCPUs move between CPUs, so all of those are followed"),
	KS_OPT_REFUSED("tid", 't', "choose a VM with -p or --vm"),
	KS_OPT_INCLUDE(ks_record_options),
	KS_OPT_USE(struct ks_record_args, no_bpf, ks_event_source_option),
	KS_OPT_REFUSED("freq", 'F', EVERY_EVENT),
	KS_OPT_REFUSED("count", 'c', EVERY_EVENT),
	KS_OPT_INCLUDE(ks_record_leftovers),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	struct ks_record_args args = *(const struct ks_record_args *)parsed;
	struct ks_record_plan plan = ks_vcpu_record_plan(&args);

	plan.needs_vm = true;
	return ks_cli_record(cli, &args, &plan, err);
}

const struct ks_command ks_cmd_vcpu_record = {
	.name = "vcpu record",
	.summary = "record exits and scheduling, to see where vCPU time goes",
	.topic = KS_TOPIC_VCPU,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "every VM for five seconds", "kvmscope vcpu record sleep 5" },
		{ "one VM, and whatever competes with it, until Ctrl-C",
		  "kvmscope vcpu record --vm web" },
	},
	.options = options,
	.args_size = sizeof(struct ks_record_args),
	.run = run,
};
