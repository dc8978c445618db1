#include "live/vcpu_meter.h"

#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "analysis/why/findings.h"
#include "capture/annotate/vcpu_scheduling.h"
#include "capture/host/online_cpus.h"
#include "capture/host/process.h"
#include "capture/totals/vcpu_bpf.h"
#include "live/live.h"
#include "live/record_plan.h"

/* With more threads than this in the totals, those that have ended are dropped. */
#define MAX_TOTALLED_THREADS 65536

struct vcpu_meter {
	struct ks_vcpu_bpf *bpf;
	struct ks_vcpu_tracker *tracker; /* without BPF */
	struct ks_budget latest, total;
};

static int init(struct ks_meter *meter KS_UNUSED, struct ks_error *err)
{
	return ks_vcpu_check_pid_namespace(err);
}

static int open_bpf(struct ks_meter *meter, struct ks_error *err)
{
	struct vcpu_meter *vcpus = meter->state;

	return ks_vcpu_bpf_open(&meter->live->vms, meter->live->notes, &vcpus->bpf, err);
}

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	struct vcpu_meter *vcpus = meter->state;
	struct ks_record_plan plan = ks_vcpu_time_plan();

	plan.options = (struct ks_record_options){ .target.all_cpus = true,
						   .guest = true,
						   .content.no_code = true };
	KS_TRY(ks_meter_open_recorder(meter, &plan, err));

	struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));

	KS_TRY(ks_vcpu_tracker_new(session, meter->live->filter, &vcpus->tracker, err));
	ks_session_observe(session, ks_vcpu_tracker_observer(vcpus->tracker));
	return ks_recorder_start(meter->recorder, err);
}

static void fini(struct ks_meter *meter)
{
	struct vcpu_meter *vcpus = meter->state;

	ks_vcpu_bpf_free(vcpus->bpf);
	ks_vcpu_tracker_free(vcpus->tracker);
	ks_budget_fini(&vcpus->latest);
	ks_budget_fini(&vcpus->total);
}

static int read_bpf(struct ks_meter *meter, struct ks_error *err)
{
	struct vcpu_meter *vcpus = meter->state;
	const struct ks_filter *filter = meter->live->filter;

	ks_vms_update(&meter->live->vms);
	KS_TRY(ks_vcpu_bpf_read(vcpus->bpf, &vcpus->latest, err));
	KS_VEC_FOR_EACH(item, &vcpus->latest.accounts) {
		struct ks_vcpu_account *account = *item;
		struct ks_vm vm = { .pid = account->vm_pid, .name = account->vm };
		const struct ks_vm *known = ks_vms_find(&meter->live->vms, vm.pid);

		/* The pid of a thread that has ended may be another VM's by now. */
		if (known && !strcmp(known->name, vm.name))
			vm.aliases = known->aliases;
		ks_filter_match_vm(filter, vm.pid, vm.name, &vm.aliases);
		account->left_out = !ks_vm_is_chosen(&vm, &filter->pids, &filter->vms) ||
				    !ks_filter_takes_vcpu(filter, account->vcpu);
	}
	return 0;
}

/* The end of a thread may be among the lost events, so /proc is asked. */
static void end_vanished_threads(struct ks_vcpu_tracker *tracker, const struct ks_budget *budget)
{
	KS_VEC_FOR_EACH(vcpu, &budget->accounts)
		if (!(*vcpu)->ended && ks_process_of_thread((*vcpu)->tid) != (*vcpu)->vm_pid)
			ks_vcpu_tracker_end_thread(tracker, (*vcpu)->tid);
	for (size_t i = 0; i < budget->threads.len; i++) {
		const struct ks_vcpu_account *thread = budget->threads.items[i];

		if (!thread->ended && ks_process_of_thread(thread->tid) < 0)
			ks_vcpu_tracker_end_thread(tracker, thread->tid);
	}
}

static int read_events(struct ks_meter *meter, bool last, struct ks_error *err)
{
	struct vcpu_meter *vcpus = meter->state;
	struct ks_budget *budget = ks_vcpu_tracker_budget(vcpus->tracker);

	if (last) {
		KS_TRY(ks_recorder_finish(meter->recorder, err));
		ks_vcpu_tracker_finish(vcpus->tracker);
	} else {
		/* It takes a second round to know that the first one's events are in order. */
		KS_TRY(ks_recorder_collect(meter->recorder, err));
		KS_TRY(ks_recorder_collect(meter->recorder, err));
		ks_vcpu_tracker_settle(vcpus->tracker);
	}

	if (budget->lost_events)
		end_vanished_threads(vcpus->tracker, budget);
	ks_budget_add(&vcpus->latest, budget);
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
	return 0;
}

/* An offline CPU last ran the idle task, and would be offered as a CPU with time to spare. */
static void leave_out_offline_cpus(struct ks_budget *budget)
{
	KS_SCOPED(ks_ints) online = { 0 };

	if (!ks_online_cpus(&online))
		return;
	for (size_t cpu = 0; cpu < budget->cpu_idle_ns.len; cpu++)
		if (!ks_ints_contain(&online, (int32_t)cpu))
			budget->cpu_idle_ns.items[cpu] = 0;
}

static int read_interval(struct ks_meter *meter, bool last, struct ks_error *err)
{
	struct vcpu_meter *vcpus = meter->state;

	ks_budget_fini(&vcpus->latest);
	KS_TRY(vcpus->bpf ? read_bpf(meter, err) : read_events(meter, last, err));
	leave_out_offline_cpus(&vcpus->latest);
	return 0;
}

const struct ks_budget *ks_vcpu_meter_latest(const struct ks_meter *meter)
{
	return &((const struct vcpu_meter *)meter->state)->latest;
}

static void accumulate(struct ks_meter *meter, bool last)
{
	struct vcpu_meter *vcpus = meter->state;
	const struct ks_live *live = meter->live;
	bool keeps_totals = live->wants_totals || live->filter->pids.len;

	if (vcpus->total.accounts.len + vcpus->total.threads.len > MAX_TOTALLED_THREADS) {
		ks_budget_forget_ended(&vcpus->total);
		ks_warn(live->notes, "so many threads have ended that the totals leave them out");
	}
	if (keeps_totals)
		ks_budget_add(&vcpus->total, &vcpus->latest);
	if (vcpus->latest.lost_events)
		ks_warn(live->notes, "events were lost, so some time is unknown or missing");
	if (last && keeps_totals)
		ks_vcpu_explain_emptiness(&vcpus->total, live->notes);
}

/* Only -p counts here: a VM that --vm names is followed through restarts. */
static bool target_has_ended(const struct ks_meter *meter)
{
	return ks_target_has_ended(&(struct ks_target){ .pids = meter->live->filter->pids });
}

static struct ks_result *result(void *context, const struct ks_scope *scope)
{
	const struct ks_meter *meter = context;
	const struct vcpu_meter *vcpus = meter->state;
	KS_AUTO_FREE char *selection = ks_filter_describe(meter->live->filter);
	const struct ks_vcpu_report report = {
		.budget = meter->shows_totals ? &vcpus->total : &vcpus->latest,
		.selection = selection,
		.source = ks_meter_source(meter),
		.error_percent = ks_meter_error_percent(meter),
	};

	return ks_findings_add_of_budget(report.budget, scope, ks_vcpu_result(&report, scope));
}

const struct ks_meter_ops ks_vcpu_meter = {
	.state_size = sizeof(struct vcpu_meter),
	.first_level = KS_LEVEL_VCPUS,
	.bpf_error_percent = KS_VCPU_BPF_ERROR_PERCENT,
	.init = init,
	.open_bpf = open_bpf,
	.open_events = open_events,
	.fini = fini,
	.read = read_interval,
	.accumulate = accumulate,
	.target_has_ended = target_has_ended,
	.result = result,
};
