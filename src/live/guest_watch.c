#include "live/guest_watch.h"

#include "analysis/io/io_tracker.h"
#include "analysis/why/guest_tasks.h"
#include "capture/guests/device_log.h"
#include "capture/guests/pressure_log.h"
#include "capture/guests/recorded_guest.h"

void ks_guest_watch_fini(struct ks_guest_watch *watch)
{
	ks_io_tracker_free(watch->disks);
	if (watch->samples)
		ks_guest_tasks_analysis.free(watch->samples);
	free(watch->pending.items);
	free(watch->latest.items);
}

/* A report of a VM that is gone has no start time, and so matches none. */
static struct ks_guest_report *add_report(struct ks_guest_watch *watch,
					  enum ks_guest_report_kind kind, int32_t pid)
{
	const struct ks_vm *vm = ks_vms_find(ks_recorder_vms(watch->recorder), pid);
	struct ks_guest_report *report = KS_VEC_ADD(&watch->pending);

	report->kind = kind;
	report->pid = pid;
	report->start_time_ns = vm ? vm->start_time_ns : 0;
	return report;
}

static void keep_attached(void *watch, struct ks_recorded_guest *recorded, bool is_last KS_UNUSED)
{
	ks_guest_tracker_look_again(recorded->tracker);
	if (recorded->tracker->guest)
		add_report(watch, KS_GUEST_ATTACHED, recorded->pid);
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *options KS_UNUSED, const void *watch,
			  struct ks_error *err KS_UNUSED)
{
	ks_annotators_add_pressure(annotators);
	ks_annotators_add_devices(annotators);
	KS_VEC_PUSH(annotators,
		    (struct ks_annotator){ .context = (void *)watch, .read_guest = keep_attached });
	return 0;
}

static void take_pressure(void *watch, const struct ks_event *ev)
{
	if (ev->type != KS_RECORD_EVENT_UPDATE || ev->chunk.kind != KS_CHUNK_GUEST_PRESSURE)
		return;

	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_guest_pressure_chunk gains = ks_guest_pressure_chunk_get(&body);

	if (!body.failed)
		add_report(watch, KS_GUEST_PRESSURE, gains.pid)->pressure = gains;
}

void ks_guest_watch_attach_all(struct ks_guest_watch *watch, struct ks_record_plan *plan)
{
	plan->add_annotators = add_annotators;
	plan->context = watch;
	watch->reads_statistics = true;
}

void ks_guest_watch_observe(struct ks_guest_watch *watch, struct ks_recorder *recorder,
			    const struct ks_filter *filter)
{
	struct ks_session *session = ks_stream_session(ks_recorder_stream(recorder));
	struct ks_observer samples;

	watch->recorder = recorder;
	if (!ks_guest_tasks_analysis.open(session, filter, &samples, NULL)) {
		watch->samples = samples.context;
		ks_session_observe(session, samples);
	}
	if (!watch->reads_statistics)
		return;
	watch->disks = ks_io_tracker_new(session, filter);
	ks_session_observe(session, ks_io_tracker_observer(watch->disks));
	ks_session_observe(session, (struct ks_observer){ take_pressure, .context = watch });
}

static void report_device(struct ks_guest_watch *watch, int32_t pid,
			  const struct ks_io_device *device)
{
	struct ks_guest_report *report = add_report(watch, KS_GUEST_DISK, pid);

	report->disk.about = device->about;
	report->disk.counts = device->counts;
	report->disk.has_iostats_off = device->has_iostats_off;
}

/* A controller's interrupts tell a disk that hangs from one whose guest does not count. */
static void report_disks(struct ks_guest_watch *watch, const struct ks_io_vm *vm)
{
	KS_SCOPED(ks_map) controllers = { 0 };
	size_t count = 0;

	if (!vm->was_read)
		return;
	add_report(watch, KS_GUEST_DISKS_READ, vm->pid);
	KS_VEC_FOR_EACH(item, &vm->devices) {
		const struct ks_io_device *disk = *item;

		if (disk->about.kind != KS_DEVICE_DISK || disk->about.is_stacked ||
		    ++count > KS_MAX_REPORTED_DISKS)
			continue;

		const struct ks_io_device *controller = ks_io_controller_of(vm, disk);

		report_device(watch, vm->pid, disk);
		if (controller)
			ks_map_put(&controllers, (uintptr_t)controller, (void *)controller);
	}
	KS_MAP_FOR_EACH(slot, &controllers)
		report_device(watch, vm->pid, slot->value);
}

static void report_samples(struct ks_guest_watch *watch)
{
	KS_MAP_FOR_EACH(slot, ks_guest_tasks_vcpus(watch->samples)) {
		const struct ks_vcpu_samples *vcpu = slot->value;
		__auto_type out =
			&add_report(watch, KS_GUEST_SAMPLES, (int32_t)(slot->key >> 32))->samples;

		out->tid = (int32_t)slot->key;
		out->all = vcpu->all;
		out->in_user_space = vcpu->in_user_space;
		out->with_task = vcpu->with_task;
		out->of_idle_task = vcpu->of_idle_task;
	}
	ks_guest_tasks_clear(watch->samples);
}

const struct ks_guest_reports *ks_guest_watch_take(struct ks_guest_watch *watch)
{
	struct ks_guest_reports spent = watch->latest;

	if (watch->disks) {
		const struct ks_io_reading *reading = ks_io_tracker_read(watch->disks);

		KS_VEC_FOR_EACH(vm, &reading->vms)
			report_disks(watch, *vm);
	}
	if (watch->samples)
		report_samples(watch);
	watch->latest = watch->pending;
	watch->pending = (struct ks_guest_reports){ spent.items, .cap = spent.cap };
	return &watch->latest;
}
