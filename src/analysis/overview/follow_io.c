/* follow_io.c - the page's table of devices, and each device's own statistics over time. */
#include <xxhash.h>

#include "analysis/io/io_report.h"
#include "analysis/io/io_tracker.h"
#include "analysis/overview/timeline.h"
#include "analysis/vcpu/tenants.h"

#define MAX_PAGE_DEVICES 500
#define MAX_FOLLOWED_DEVICES 65536

/* A reading covers several intervals, so its requests are divided among them in thousandths. */
enum { REQUESTS, BYTES, WAIT, IN_FLIGHT };

static const struct ks_breakdown_kind kind = {
	"devices_over_time",
	"millirequests bytes wait_ns max_in_flight",
	.peaks = 1 << IN_FLIGHT,
	.ranks = 1 << REQUESTS,
	.data_bytes = sizeof(struct ks_device),
	.max_rows = MAX_PAGE_DEVICES,
	.max_bytes = 150000,
};

struct follower {
	struct ks_timeline *timeline;
	struct ks_io_reading *reading; /* borrowed from the analysis */
	struct ks_breakdown devices;
	struct ks_buf text;
};

/* The first reading may begin before the timeline. Taken whole, it would be a peak at its start. */
static void spread_reading(struct ks_breakdown *devices, const struct ks_breakdown_row *row,
			   uint32_t measure, uint64_t from_ns, uint64_t to_ns, uint64_t value)
{
	const struct ks_time_axis *axis = devices->series.axis;

	if (!axis->interval_ns || to_ns <= axis->start_ns)
		return;
	if (from_ns < axis->start_ns)
		value = (uint64_t)((unsigned __int128)value * (to_ns - axis->start_ns) /
				   (to_ns - from_ns));
	ks_breakdown_spread(devices, row, measure, from_ns, to_ns, value);
}

static void take_counts(void *context, const struct ks_machine *vm, const struct ks_device *device,
			const struct ks_io_counts *counts, uint64_t from_ns, uint64_t to_ns)
{
	struct ks_breakdown *devices = &((struct follower *)context)->devices;
	uint64_t key = XXH3_64bits_withSeed(device->name, strlen(device->name),
					    XXH3_64bits(device->address, strlen(device->address)));

	if (device->kind == KS_DEVICE_CONTROLLER ||
	    (devices->rows.len >= MAX_FOLLOWED_DEVICES &&
	     !ks_breakdown_has_row(devices, ks_breakdown_vm_key(vm), key)))
		return;

	struct ks_breakdown_row *row = ks_breakdown_row(devices, vm, ks_breakdown_vm_key(vm), key);

	memcpy(row->data, device, sizeof(*device));
	spread_reading(devices, row, REQUESTS, from_ns, to_ns, 1000 * ks_io_requests(counts));
	spread_reading(devices, row, BYTES, from_ns, to_ns,
		       counts->read_bytes + counts->written_bytes);
	spread_reading(devices, row, WAIT, from_ns, to_ns, counts->wait_ns);
	ks_breakdown_spread(devices, row, IN_FLIGHT, from_ns, to_ns, counts->max_in_flight);
}

static void init(void *state, struct ks_timeline *timeline, void *tracker,
		 struct ks_breakdown **out)
{
	struct follower *follower = state;

	follower->timeline = timeline;
	follower->reading = tracker;
	ks_breakdown_init(*out = &follower->devices, &kind, &timeline->axis);
	ks_io_tracker_set_sink(tracker, (struct ks_io_sink){ take_counts, follower });
}

static bool is_on_page(const struct ks_timeline *timeline, const struct ks_io_vm *sums)
{
	struct ks_machines *machines = timeline->session->machines;

	for (const struct ks_machine *vm = ks_map_get(&machines->by_pid, (uint32_t)sums->pid); vm;
	     vm = vm->predecessor)
		if (!strcmp(ks_machine_name(machines, vm), sums->name))
			return ks_timeline_has_vm(timeline, vm);
	return false;
}

/* A doorbell of a shared device wakes another VM. Without @tenants, that cannot be told. */
static void hide_backends(struct ks_io_backends *backends, const struct ks_tenants *tenants)
{
	if (!tenants)
		backends->len = 0;
	for (struct ks_io_backend *one = backends->list; one < backends->list + backends->len;
	     one++) {
		struct ks_host_task task = { .pid = -1, .tid = one->tid };

		memcpy(task.comm, one->comm, sizeof(task.comm));

		const struct ks_host_task *stand_in = ks_tenants_stand_in(tenants, &task);

		if (!stand_in)
			continue;
		one->tid = stand_in->tid;
		memcpy(one->comm, stand_in->comm, sizeof(one->comm));
	}
}

static void hide_other_tenants(const struct ks_timeline *timeline, struct ks_io_reading *reading)
{
	KS_SCOPED(ks_tenants) tenants = { 0 };

	if (timeline->tracker)
		ks_tenants_init(&tenants, timeline->session, timeline->tracker);
	KS_VEC_FOR_EACH(vm, &reading->vms) {
		(*vm)->is_left_out = !is_on_page(timeline, *vm);
		KS_VEC_FOR_EACH(device, &(*vm)->devices)
			hide_backends(&(*device)->backends, timeline->tracker ? &tenants : NULL);
	}
}

/* Two network namespaces may each have an eth0, so the name has the controller's address too. */
static bool name_device(void *state, const struct ks_breakdown_row *row, struct ks_row_names *out)
{
	const struct ks_device *device = row->data;
	struct follower *follower = state;

	follower->text.len = 0;
	ks_buf_format(&follower->text, "%s %s", device->name, device->address);
	out->name = ks_buf_text(&follower->text);
	return !ks_timeline_chooses_vms(follower->timeline) ||
	       ks_timeline_has_vm(follower->timeline, row->vm);
}

static void report(void *state, struct ks_page *page)
{
	struct follower *follower = state;
	struct ks_session *session = follower->timeline->session;

	if (ks_timeline_chooses_vms(follower->timeline))
		hide_other_tenants(follower->timeline, follower->reading);

	struct ks_result *whole = ks_io_result(follower->reading, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS));

	/* The page says for itself which of the VMs that it shows were not read. */
	whole->warnings.len = 0;
	KS_VEC_FOR_EACH(vm, &follower->reading->vms)
		if (!(*vm)->is_left_out && !(*vm)->was_read)
			ks_page_add_gap(page, "devices", (*vm)->name, (*vm)->pid,
					ks_io_why_unread(*vm));
	ks_page_limit_rows(whole, "devices", "requests", MAX_PAGE_DEVICES, session->notes,
			   "busiest devices");
	ks_page_keep_columns(whole, "devices",
			     "vm vm_pid device kind controller span_ns requests bytes mean_ns "
			     "in_flight busy_percent kicks interrupts backend");
	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ "io", whole });
	ks_breakdown_report(&follower->devices, session->machines, name_device, follower, page);
}

static void fini(void *state)
{
	ks_buf_fini(&((struct follower *)state)->text);
}

const struct ks_follower ks_io_follower = {
	&ks_io_analysis, "devices", sizeof(struct follower), init, .report = report, .fini = fini,
};
