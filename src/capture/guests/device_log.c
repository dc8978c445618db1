#include "capture/guests/device_log.h"

#include <xxhash.h>

#include "base/clock.h"
#include "capture/guests/device_description.h"
#include "capture/guests/recorded_guest.h"
#include "guest/devices/counters.h"

/* Devices are listed again soon after the guest's udev has had an event, and else now and then. */
#define MIN_LISTING_REST_NS (500 * KS_NS_PER_MS)
#define QUIET_FACTOR 20
#define MIN_READING_REST_NS (50 * KS_NS_PER_MS)
/* Listing and reading each take at most this fraction of a CPU, for all VMs together. */
#define REST_FACTOR 25

struct logged_vm {
	uint64_t serial; /* these two tell the boot that is logged */
	uint32_t boot;
	struct ks_guest_devices devices; /* has no kernel until that is found */
	struct ks_map last_counters;	 /* by the gva of a device's folder in sysfs */

	uint64_t written_hash; /* of the description or the obstacle in this recording; or 0 */
	bool is_listed;
	uint64_t listed_ns, listing_rest_ns, uevents;
	uint64_t read_ns, next_reading_ns, ticks;
};

struct device_log {
	bool wants_counts;
	struct ks_map vms; /* by pid */
};

/* Where this round's chunks about one VM go. */
struct writer {
	struct ks_buf *records;
	uint64_t id, time_ns;
	int32_t pid;
};

static void free_values(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

static void free_vm(struct logged_vm *vm)
{
	if (!vm)
		return;
	ks_guest_devices_fini(&vm->devices);
	free_values(&vm->last_counters);
	free(vm);
}

/* Time spent preempted must not count, or a crowded host's disks would go unread for minutes. */
static uint64_t rest_ns(const struct device_log *log, uint64_t began_cpu_ns, uint64_t least_ns)
{
	uint64_t took_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_cpu_ns;

	return KS_MAX(least_ns, REST_FACTOR * log->vms.len * took_ns);
}

/* ---- Descriptions ---- */

static void write_obstacle(struct logged_vm *vm, const struct writer *to, const char *obstacle)
{
	uint64_t hash = XXH3_64bits(obstacle, strlen(obstacle));

	if (hash != vm->written_hash)
		ks_devices_chunk_encode(to->records, to->id, to->time_ns,
					&(struct ks_devices_chunk){ to->pid, obstacle });
	vm->written_hash = hash;
}

static void write_description(struct logged_vm *vm, const struct writer *to)
{
	KS_SCOPED(ks_device_map) map = { 0 };
	KS_SCOPED(ks_buf) undated = { 0 };

	ks_guest_devices_map(&vm->devices, &map);
	ks_device_map_encode(&undated, 0, 0, 0, &map);

	uint64_t hash = XXH3_64bits(undated.items, undated.len);

	if (hash != vm->written_hash)
		ks_device_map_encode(to->records, to->id, to->time_ns, to->pid, &map);
	vm->written_hash = hash;
}

static void list_if_due(const struct device_log *log, struct logged_vm *vm, const struct writer *to,
			bool is_last)
{
	const struct ks_guest_kernel *kernel = vm->devices.kernel;
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC), age_ns = now_ns - vm->listed_ns;

	if (vm->listed_ns && age_ns < vm->listing_rest_ns && !is_last)
		return;

	uint64_t uevents = ks_guest_variable(kernel, kernel->at.uevent_seqnum);

	if (vm->is_listed && uevents == vm->uevents && age_ns < QUIET_FACTOR * vm->listing_rest_ns)
		return;

	uint64_t began_cpu_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	const char *obstacle = ks_guest_devices_list(&vm->devices);

	vm->listed_ns = now_ns;
	vm->listing_rest_ns = rest_ns(log, began_cpu_ns, MIN_LISTING_REST_NS);
	if (!obstacle) {
		vm->is_listed = true;
		vm->uevents = uevents;
		write_description(vm, to);
	} else if (!vm->is_listed) {
		write_obstacle(vm, to, obstacle);
	}
}

/* ---- Statistics ---- */

/* Counters fall only where a driver has reset them. */
static uint64_t growth(uint64_t before, uint64_t now)
{
	return now - KS_MIN(now, before);
}

static void write_counts(const struct writer *to, uint32_t number,
			 const struct ks_guest_counters *before,
			 const struct ks_guest_counters *now)
{
	const struct ks_device_counts_chunk counts = {
		.vmm_pid = to->pid,
		.number = number,
		.reads = growth(before->reads, now->reads),
		.writes = growth(before->writes, now->writes),
		.discards = growth(before->discards, now->discards),
		.read_bytes = growth(before->read_bytes, now->read_bytes),
		.written_bytes = growth(before->written_bytes, now->written_bytes),
		.wait_ns = growth(before->wait_ns, now->wait_ns),
		.busy_ticks = growth(before->busy_ticks, now->busy_ticks),
		.interrupts = (uint32_t)KS_MAX((int32_t)(now->interrupts - before->interrupts), 0),
		.in_flight = now->in_flight,
	};

	if (now->in_flight || memcmp(before, now, sizeof(*now)) != 0)
		ks_device_counts_chunk_encode(to->records, to->id, to->time_ns, &counts);
}

/* What a device has done while its counters were not resident is in its next counts. */
static void read_device(struct logged_vm *vm, size_t index, const struct writer *to,
			struct ks_map *kept)
{
	const struct ks_guest_device *device = vm->devices.list.items[index];
	struct ks_guest_counters now, *last;

	if (!ks_guest_device_counts(device) || ks_map_get(kept, device->node_gva))
		return;
	last = ks_map_remove(&vm->last_counters, device->node_gva);
	if (ks_guest_counters_read(&vm->devices, device, &now)) {
		write_counts(to, (uint32_t)index + 1, last ?: &now, &now);
		last = last ?: KS_NEW(struct ks_guest_counters);
		*last = now;
	}
	if (last)
		ks_map_put(kept, device->node_gva, last);
}

static void read_if_due(const struct device_log *log, struct logged_vm *vm, const struct writer *to,
			bool is_last)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	struct ks_map kept = { 0 };

	if (now_ns < vm->next_reading_ns && !is_last)
		return;

	uint64_t began_cpu_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	uint64_t ticks = ks_guest_ticks(vm->devices.kernel) ?: vm->ticks;
	struct ks_device_reading_chunk head = { to->pid, now_ns - (vm->read_ns ?: now_ns),
						.ticks = growth(vm->ticks ?: ticks, ticks) };

	ks_vspace_forget(&vm->devices.kernel->space);
	head.knows_io_waiters = ks_guest_io_waiters_read(&vm->devices, &head.io_waiters);
	ks_device_reading_chunk_encode(to->records, to->id, to->time_ns, &head);
	for (size_t index = 0; index < vm->devices.list.len; index++)
		read_device(vm, index, to, &kept);
	free_values(&vm->last_counters);
	vm->last_counters = kept;
	vm->ticks = ticks;
	vm->read_ns = now_ns;
	vm->next_reading_ns = now_ns + rest_ns(log, began_cpu_ns, MIN_READING_REST_NS);
}

/* ---- The annotator ---- */

static struct logged_vm *follow(struct device_log *log, const struct ks_vm *of)
{
	struct logged_vm *vm = ks_map_get(&log->vms, (uint32_t)of->pid);

	if (vm && vm->serial == of->serial && vm->boot == of->boot)
		return vm;
	free_vm(vm);
	vm = KS_NEW(struct logged_vm);
	*vm = (struct logged_vm){ .serial = of->serial, .boot = of->boot };
	ks_map_put(&log->vms, (uint32_t)of->pid, vm);
	return vm;
}

static void read_guest(void *context, struct ks_recorded_guest *recorded, bool is_last)
{
	struct device_log *log = context;
	struct logged_vm *vm = follow(log, recorded->out.vm);
	const struct ks_guest *guest = recorded->tracker->guest;
	const struct writer to = { recorded->out.records, recorded->out.id,
				   ks_recorder_time_ns(recorded->tools->recorder), recorded->pid };

	if (!guest) {
		const struct ks_error *obstacle =
			ks_guest_tracker_obstacle(recorded->tracker, false);

		if (obstacle)
			write_obstacle(vm, &to, obstacle->msg);
		return;
	}
	if (guest->kernel != vm->devices.kernel) {
		ks_guest_devices_fini(&vm->devices);
		vm->devices.kernel = guest->kernel;
		vm->is_listed = false;
	}
	list_if_due(log, vm, &to, is_last);
	if (vm->is_listed && !vm->written_hash)
		write_description(vm, &to);
	if (vm->is_listed && log->wants_counts)
		read_if_due(log, vm, &to, is_last);
}

static void describe(void *context, struct ks_recorder *recorder KS_UNUSED,
		     struct ks_buf *out KS_UNUSED)
{
	KS_MAP_FOR_EACH(slot, &((struct device_log *)context)->vms)
		((struct logged_vm *)slot->value)->written_hash = 0;
}

static int forget_ended(void *context, struct ks_recorder *recorder,
			struct ks_buf *records KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	struct device_log *log = context;
	KS_SCOPED(ks_ints) ended = { 0 };

	KS_MAP_FOR_EACH(slot, &log->vms)
		if (!ks_vms_find(ks_recorder_vms(recorder), (int32_t)slot->key))
			KS_VEC_PUSH(&ended, (int32_t)slot->key);
	KS_VEC_FOR_EACH(pid, &ended)
		free_vm(ks_map_remove(&log->vms, (uint32_t)*pid));
	return 0;
}

static void free_log(void *context)
{
	struct device_log *log = context;

	KS_MAP_FOR_EACH(slot, &log->vms)
		free_vm(slot->value);
	ks_map_fini(&log->vms);
	free(log);
}

static void add_log(struct ks_annotators *annotators, bool wants_counts)
{
	struct device_log *log = KS_NEW(struct device_log);

	log->wants_counts = wants_counts;
	KS_VEC_PUSH(annotators, (struct ks_annotator){ .context = log,
						       .describe = describe,
						       .round = forget_ended,
						       .read_guest = read_guest,
						       .free = free_log });
}

void ks_annotators_add_device_names(struct ks_annotators *annotators)
{
	add_log(annotators, false);
}

void ks_annotators_add_devices(struct ks_annotators *annotators)
{
	add_log(annotators, true);
}
