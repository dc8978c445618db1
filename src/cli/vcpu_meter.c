#include "cli/vcpu_meter.h"

#include "analysis/vcpu/vcpu_tracker.h"
#include "capture/host/process.h"
#include "capture/live/vcpu_bpf.h"
#include "cli/vcpu_recording.h"

struct ks_vcpu_meter {
	const struct ks_filter *filter;

	struct ks_vcpu_bpf *bpf; /* NULL if the rest stands in for it */
	struct ks_vms vms;

	struct ks_record_args args;
	struct ks_recorder *recorder;
	struct ks_vcpu_tracker *tracker;
};

void ks_vcpu_meter_free(struct ks_vcpu_meter *meter)
{
	if (!meter)
		return;
	ks_vcpu_bpf_free(meter->bpf);
	ks_vms_fini(&meter->vms);
	ks_vcpu_tracker_free(meter->tracker);
	ks_recorder_free(meter->recorder);
	free(meter);
}

static void track(void *tracker, const struct ks_event *ev)
{
	ks_vcpu_tracker_add(tracker, ev);
}

static int add_tracker(struct ks_recorder *recorder, const void *context, struct ks_error *err)
{
	struct ks_vcpu_meter *meter = (struct ks_vcpu_meter *)context;
	struct ks_stream *stream = ks_recorder_stream(recorder);

	KS_TRY(ks_vcpu_tracker_new(ks_stream_session(stream), meter->filter,
				   (struct ks_vcpu_sink){ 0 }, &meter->tracker, err));
	ks_stream_observe(stream, (struct ks_observer){ track, meter->tracker });
	return 0;
}

static int start_recorder(struct ks_cli *cli, struct ks_vcpu_meter *meter, struct ks_error *err)
{
	struct ks_record_plan plan = ks_vcpu_record_plan(&meter->args);

	meter->args.guest.symbols.no_guest_memory = true;
	plan.no_output = true;
	plan.prepare = add_tracker;
	plan.context = meter;
	return ks_cli_start_recorder(cli, &meter->args, &plan, &(struct ks_workload){ 0 },
				     &meter->recorder, err);
}

int ks_vcpu_meter_open(struct ks_cli *cli, const struct ks_filter *filter, bool no_bpf,
		       struct ks_vcpu_meter **out, struct ks_error *err)
{
	KS_AUTO(ks_vcpu_meter) meter = KS_NEW(struct ks_vcpu_meter);
	struct ks_error why_not;

	meter->filter = filter;
	if (!ks_sees_host_pids())
		return ks_fail(err, -ENOTSUP,
			       "the scheduler's events name threads by the host's pids; run this "
			       "in the host's pid namespace");
	if (!no_bpf)
		ks_vms_watch(&meter->vms);
	if (no_bpf || ks_vcpu_bpf_open(&meter->vms, &cli->notes, &meter->bpf, &why_not)) {
		KS_TRY(start_recorder(cli, meter, err));
		if (!no_bpf)
			ks_warn(&cli->notes,
				"%s; reading every event instead, which costs more with each exit",
				why_not.msg);
	}
	*out = KS_TAKE(meter);
	return 0;
}

int ks_vcpu_meter_fd(const struct ks_vcpu_meter *meter)
{
	return meter->bpf ? ks_vms_fd(&meter->vms) : ks_recorder_fd(meter->recorder);
}

int ks_vcpu_meter_work(struct ks_vcpu_meter *meter, struct ks_error *err)
{
	if (!meter->bpf)
		return ks_recorder_collect(meter->recorder, err);
	ks_vms_update(&meter->vms);
	return 0;
}

static int read_bpf(struct ks_vcpu_meter *meter, struct ks_budget *out, struct ks_error *err)
{
	const struct ks_filter *filter = meter->filter;

	ks_vms_update(&meter->vms);
	KS_TRY(ks_vcpu_bpf_read(meter->bpf, out, err));
	KS_VEC_FOR_EACH(item, &out->accounts) {
		struct ks_vcpu_account *account = *item;
		struct ks_vm vm = { .pid = account->vm_pid, .name = account->vm };

		account->left_out =
			!ks_vm_is_chosen(&vm, &filter->pids, &filter->vms) ||
			(filter->vcpus.len && !ks_ints_contain(&filter->vcpus, account->vcpu));
	}
	ks_vms_forget_ended(&meter->vms);
	return 0;
}

static int read_events(struct ks_vcpu_meter *meter, bool last, struct ks_budget *out,
		       struct ks_error *err)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(meter->tracker);

	if (last) {
		KS_TRY(ks_recorder_finish(meter->recorder, err));
		ks_vcpu_tracker_finish(meter->tracker);
	} else {
		/* It takes a second round to know that the first one's events are in order. */
		KS_TRY(ks_recorder_collect(meter->recorder, err));
		KS_TRY(ks_recorder_collect(meter->recorder, err));
		ks_vcpu_tracker_settle(meter->tracker);
	}
	ks_budget_add(out, budget);
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
	return 0;
}

int ks_vcpu_meter_read(struct ks_vcpu_meter *meter, bool last, struct ks_budget *out,
		       struct ks_error *err)
{
	return meter->bpf ? read_bpf(meter, out, err) : read_events(meter, last, out, err);
}

const char *ks_vcpu_meter_source(const struct ks_vcpu_meter *meter)
{
	return meter->bpf ? "bpf" : "perf_event";
}

double ks_vcpu_meter_error_percent(const struct ks_vcpu_meter *meter)
{
	return 100.0 / (2 << KS_HISTOGRAM_BITS) + (meter->bpf ? KS_VCPU_BPF_ERROR_PERCENT : 0);
}
