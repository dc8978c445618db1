#include "live/io_meter.h"

#include "analysis/io/io_report.h"
#include "analysis/io/io_tracker.h"
#include "capture/annotate/vcpu_scheduling.h"
#include "capture/events/io_events.h"
#include "capture/guests/device_log.h"
#include "capture/guests/guest_annotator.h"
#include "capture/totals/doorbell_bpf.h"
#include "live/live.h"
#include "live/record_plan.h"

/* With more VMs than this in the totals, they are begun again. */
#define MAX_TOTALLED_VMS 4096

struct io_meter {
	struct ks_doorbell_bpf *bpf; /* NULL if the recorder has the events */
	struct ks_io_tracker *tracker;
	struct ks_io_reading total;
};

/* A recorder is needed with BPF too, so this meter chooses its source itself. */
static int init(struct ks_meter *meter, struct ks_error *err)
{
	struct io_meter *io = meter->state;
	struct ks_error why_not;

	KS_TRY(ks_vcpu_check_pid_namespace(err));
	if (!meter->live->no_bpf && ks_doorbell_bpf_open(meter->live->notes, &io->bpf, &why_not))
		ks_warn(meter->live->notes,
			"%s; reading every doorbell and wake-up through perf_event instead, which "
			"costs more",
			why_not.msg);
	return 0;
}

/* With BPF, the recorder only follows the VMs and reads their guests' statistics. */
static int add_events(struct ks_event_list *events, const void *context, struct ks_error *err)
{
	const struct io_meter *io = context;

	return io->bpf ? ks_event_list_parse(events, "dummy", err)
		       : ks_event_list_add_io(events, err);
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *options KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_annotators_add_devices(annotators);
	ks_annotators_add_guests(annotators);
	return 0;
}

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	struct io_meter *io = meter->state;
	const struct ks_live *live = meter->live;
	bool awaits_vms = live->target.awaited_vms.len;
	const struct ks_record_plan plan = {
		.options = { .target = { .all_cpus = awaits_vms || !live->target.pids.len,
					 .pids = live->filter->pids,
					 .vms = live->filter->vms },
			     .guest = true,
			     .content.no_code = true,
			     .symbols = *(const struct ks_symbol_options *)meter->options },
		.add_events = add_events,
		.add_annotators = add_annotators,
		.context = io,
	};

	KS_TRY(ks_meter_open_recorder(meter, &plan, err));

	struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));

	io->tracker = ks_io_tracker_new(session, live->filter);
	ks_session_observe(session, ks_io_tracker_observer(io->tracker));
	KS_TRY(ks_recorder_start(meter->recorder, err));

	/* The guests' statistics begin only now, once their kernels have been found. */
	KS_SCOPED(ks_doorbell_totals) early = { 0 };

	return io->bpf ? ks_doorbell_bpf_take(io->bpf, &early, err) : 0;
}

static void fini(struct ks_meter *meter)
{
	struct io_meter *io = meter->state;

	ks_doorbell_bpf_free(io->bpf);
	ks_io_tracker_free(io->tracker);
	ks_io_reading_fini(&io->total);
}

static int take_totals(struct ks_meter *meter, struct ks_error *err)
{
	struct io_meter *io = meter->state;
	KS_SCOPED(ks_doorbell_totals) totals = { 0 };

	KS_TRY(ks_doorbell_bpf_take(io->bpf, &totals, err));
	KS_VEC_FOR_EACH(total, &totals) {
		const struct ks_vm *vm = ks_vms_find(&meter->live->vms, total->pid);
		struct ks_doorbell_sum doorbell = { total->access, .is_fast = total->is_fast };
		struct ks_io_backend woken = { total->woken_tid, .wakes = total->count };

		memcpy(woken.comm, total->woken_comm, sizeof(woken.comm));
		if (woken.tid)
			ks_io_backends_add(&doorbell.woken, &woken);
		else
			doorbell.writes = total->count;
		if (!total->access.space)
			ks_io_tracker_add_msis(io->tracker, total->tid, total->count);
		else if (vm && ks_recorder_covers(meter->recorder, vm))
			ks_io_tracker_add_doorbell(io->tracker, total->pid, &doorbell);
	}
	return 0;
}

static int read_interval(struct ks_meter *meter, bool last, struct ks_error *err)
{
	struct io_meter *io = meter->state;

	if (last)
		KS_TRY(ks_recorder_finish(meter->recorder, err));
	/* It takes a second round to know that the first one's events are in order. */
	for (int round = 0; !last && round < 2; round++)
		KS_TRY(ks_recorder_collect(meter->recorder, err));
	if (io->bpf)
		KS_TRY(take_totals(meter, err));
	ks_io_tracker_read(io->tracker);
	return 0;
}

static void accumulate(struct ks_meter *meter, bool last KS_UNUSED)
{
	struct io_meter *io = meter->state;
	const struct ks_live *live = meter->live;
	const struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));

	if (io->total.vms.len > MAX_TOTALLED_VMS) {
		ks_io_reading_fini(&io->total);
		ks_warn(live->notes, "so many VMs have ended that the totals were reset");
	}
	ks_io_reading_add(&io->total, ks_io_tracker_latest(io->tracker));
	if (io->bpf ? ks_doorbell_bpf_lost_events(io->bpf)
		    : ks_recording_stats(session->recording)->lost_events)
		ks_warn(live->notes, "events were lost, so some doorbells are not counted");
}

static struct ks_result *result(void *context, const struct ks_scope *scope)
{
	const struct ks_meter *meter = context;
	const struct io_meter *io = meter->state;
	struct ks_result *out = ks_io_result(
		meter->shows_totals ? &io->total : ks_io_tracker_latest(io->tracker), scope);

	ks_section_fact(ks_result_top(out), "source", NULL, KS_TEXT,
			ks_text(io->bpf ? "bpf" : "perf_event"));
	return out;
}

const struct ks_meter_ops ks_io_meter = {
	.state_size = sizeof(struct io_meter),
	.first_level = KS_LEVEL_ROWS,
	.init = init,
	.open_events = open_events,
	.fini = fini,
	.read = read_interval,
	.accumulate = accumulate,
	.target_has_ended = ks_meter_target_has_ended,
	.result = result,
};
