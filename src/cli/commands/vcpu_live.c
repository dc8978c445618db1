#include "cli/live.h"
#include "live/vcpu_meter.h"

struct vcpu_live_args {
	struct ks_live_args live;
	struct ks_filter filter;
	bool no_bpf, all_cpus;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct vcpu_live_args, all_cpus, ks_meter_options, .pick = "--all-cpus"),
	KS_OPT_USE(struct vcpu_live_args, filter, ks_live_filter_options),
	KS_OPT_USE(struct vcpu_live_args, no_bpf, ks_meter_options, .pick = "--no-bpf"),
	KS_OPT_USE(struct vcpu_live_args, live, ks_live_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct vcpu_live_args *args = parsed;
	const struct ks_live_command command = { "vcpu live",
						 &ks_vcpu_meter,
						 .filter = &args->filter,
						 .all_cpus = args->all_cpus,
						 .no_bpf = args->no_bpf,
						 .opens_vm_views = true };

	return ks_cli_live(cli, &args->live, &command, err);
}

const struct ks_command ks_cmd_vcpu_live = {
	.name = "vcpu live",
	.summary = "watch where each vCPU's time goes, and who takes it",
	.topic = KS_TOPIC_VCPU,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "watch every vCPU, and open a VM's exits, profile, devices or tasks", "kvmscope vcpu live" },
		{ "one VM for ten seconds, and then its totals",
		  "kvmscope vcpu live --vm web -d 10 -- sleep 10" },
	},
	.options = options,
	.args_size = sizeof(struct vcpu_live_args),
	.filter_end = KS_FILTER_IN(struct vcpu_live_args, filter),
	.run = run,
};
