#include "cli/live.h"
#include "live/vcpu_meter.h"

struct vcpu_live_args {
	struct ks_live_args live;
	struct ks_filter filter;
	bool no_bpf, all_cpus;
};

static const struct ks_option options[] = {
	KS_OPT(struct vcpu_live_args, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "the whole host; the default, also with a command"),
	KS_OPT(struct vcpu_live_args, filter.pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "only the VMs of these VMMs"),
	KS_OPT(struct vcpu_live_args, filter.vms, .name = "vm", .value = "NAME,...",
	       .help = "only these VMs; with -a, also those of the name that start later"),
	KS_OPT(struct vcpu_live_args, filter.vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	KS_OPT(struct vcpu_live_args, no_bpf, .name = "no-bpf",
	       .help = "read every event through perf_event, in place of summing in the kernel"),
	KS_LIVE_OPTIONS(struct vcpu_live_args, live),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct vcpu_live_args *args = parsed;
	const struct ks_live_command command = { "vcpu live", &ks_vcpu_meter,
						 .filter = &args->filter,
						 .all_cpus = args->all_cpus,
						 .no_bpf = args->no_bpf };

	return ks_cli_live(cli, &args->live, &command, err);
}

static const char *const examples[] = {
	"watch every vCPU of this host",
	"kvmscope vcpu live",
	"one VM for ten seconds, and then its totals",
	"kvmscope vcpu live --vm web -d 10 -- sleep 10",
	NULL,
};

const struct ks_command ks_cmd_vcpu_live = {
	.name = "vcpu live",
	.summary = "watch where each vCPU's time goes, and who takes it",
	.topic = KS_TOPIC_VCPU,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct vcpu_live_args),
	.filter_end = KS_FILTER_IN(struct vcpu_live_args, filter),
	.run = run,
};
