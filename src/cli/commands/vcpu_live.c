#include "analysis/vcpu/vcpu_report.h"
#include "capture/events/target.h"
#include "capture/host/process.h"
#include "cli/live.h"
#include "live/vcpu_meter.h"

/* With more threads than this in the totals, those that have ended make room. */
#define MAX_TOTALLED_VCPUS 16384

struct vcpu_live_args {
	struct ks_live_args live;
	struct ks_filter filter;
	bool no_bpf, all_cpus;
};

struct watch {
	struct ks_cli *cli;
	const struct vcpu_live_args *args;
	struct ks_vcpu_meter *meter;
	struct ks_budget latest, total;
	struct ks_vcpu_report report;
	bool may_total;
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

/* Fails as a recorder would on a -p or --vm that names nothing. */
static int check_choice(const struct vcpu_live_args *args, const struct ks_workload *workload,
			struct ks_error *err)
{
	struct ks_target_spec spec = { .all_cpus = args->all_cpus,
				       .pids = args->filter.pids,
				       .vms = args->filter.vms,
				       .command_pid = workload->pid };
	KS_SCOPED(ks_target) target = { 0 };

	return ks_target_init_scanning(&target, &spec, err);
}

static int start(void *context, const struct ks_workload *workload, struct ks_error *err)
{
	struct watch *watch = context;
	const struct vcpu_live_args *args = watch->args;

	KS_TRY(check_choice(args, workload, err));
	KS_TRY(ks_vcpu_meter_open(watch->cli, &args->filter, args->no_bpf, &watch->meter, err));
	watch->may_total = ks_cli_live_may_total(watch->cli, &args->live, args->filter.pids.len);
	watch->report.source = ks_vcpu_meter_source(watch->meter);
	watch->report.error_percent = ks_vcpu_meter_error_percent(watch->meter);
	return 0;
}

static int descriptor(void *context)
{
	return ks_vcpu_meter_fd(((struct watch *)context)->meter);
}

static int work(void *context, struct ks_error *err)
{
	return ks_vcpu_meter_work(((struct watch *)context)->meter, err);
}

/* Once each VM that -p names has ended. */
static bool is_over(void *context)
{
	const struct watch *watch = context;
	const struct ks_ints *pids = &watch->args->filter.pids;
	struct ks_process_stat stat;

	KS_VEC_FOR_EACH(pid, pids)
		if (ks_process_stat(*pid, &stat) && !stat.is_zombie)
			return false;
	return pids->len;
}

static int end_interval(void *context, bool last, struct ks_error *err)
{
	struct watch *watch = context;

	ks_budget_fini(&watch->latest);
	KS_TRY(ks_vcpu_meter_read(watch->meter, last, &watch->latest, err));
	if (watch->total.accounts.len > MAX_TOTALLED_VCPUS) {
		ks_budget_forget_ended(&watch->total);
		ks_warn(&watch->cli->notes,
			"so many vCPUs have ended that the totals leave them out");
	}
	if (watch->may_total)
		ks_budget_add(&watch->total, &watch->latest);
	if (watch->latest.lost_events)
		ks_warn(&watch->cli->notes, "events were lost, so some time is unknown or missing");
	if (last && watch->may_total)
		ks_vcpu_explain_emptiness(&watch->total, &watch->cli->notes);
	return 0;
}

static void show_totals(void *context)
{
	struct watch *watch = context;

	watch->report.budget = &watch->total;
}

static struct ks_result *result_of(void *context, const struct ks_scope *scope)
{
	return ks_vcpu_result(&((struct watch *)context)->report, scope);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct vcpu_live_args *args = parsed;
	KS_AUTO_FREE char *selection = ks_filter_describe(&args->filter);
	struct watch watch = { .cli = cli,
			       .args = args,
			       .report = { .budget = &watch.latest, .selection = selection } };
	struct ks_live_source source = {
		.view = { "vcpu live", KS_LEVEL_VCPUS, result_of, &watch },
		.start = start,
		.fd = descriptor,
		.work = work,
		.is_over = is_over,
		.end_interval = end_interval,
		.show_totals = show_totals,
	};
	int ret = ks_cli_live(cli, &args->live, &source, err);

	ks_vcpu_meter_free(watch.meter);
	ks_budget_fini(&watch.latest);
	ks_budget_fini(&watch.total);
	return ret;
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
