#include "analysis/io/io_tracker.h"

#include <inttypes.h>
#include <stdio.h>

#include "analysis/io/doorbells.h"
#include "machine/model/vm_names.h"
#include "machine/sweep.h"

/* Undescribed doorbells within this many bytes are one device's. Virtio-mmio's lie so far apart. */
#define DEVICE_BYTES 512
#define VIRTIO_MMIO_DOORBELL 0x50 /* the only one among its registers */
#define MAX_RAISING_THREADS 65536

/* One boot of a VM. */
struct tracked_vm {
	struct ks_machine *machine;
	bool is_active; /* in this interval */
	struct ks_vm_doorbells doorbells;

	/* The reading whose counts are coming in. */
	bool takes_counts;
	struct ks_device_reading_chunk head;
	uint64_t read_ns;
	struct ks_ints in_flight, was_in_flight; /* by device: at this reading, and the last */
};

struct ks_io_tracker {
	struct ks_io_reading latest; /* first, for the users of the analysis */
	struct ks_session *session;
	const struct ks_filter *filter;
	KS_VEC(struct ks_io_event) events; /* by attr */

	KS_VEC(struct tracked_vm *) vms;
	struct ks_map by_machine;
	struct ks_map raised; /* by tid: its number of MSIs, in @arena */
	struct ks_arena arena;
	struct ks_io_reading pending;
	struct ks_io_sink sink;
};

static void free_vm(struct tracked_vm *vm)
{
	ks_vm_doorbells_fini(&vm->doorbells);
	ks_ints_fini(&vm->in_flight);
	ks_ints_fini(&vm->was_in_flight);
	free(vm);
}

void ks_io_tracker_free(struct ks_io_tracker *tracker)
{
	if (!tracker)
		return;
	KS_VEC_FOR_EACH(vm, &tracker->vms)
		free_vm(*vm);
	free(tracker->vms.items);
	free(tracker->events.items);
	ks_map_fini(&tracker->by_machine);
	ks_map_fini(&tracker->raised);
	ks_arena_fini(&tracker->arena);
	ks_io_reading_fini(&tracker->pending);
	ks_io_reading_fini(&tracker->latest);
	free(tracker);
}

struct ks_io_tracker *ks_io_tracker_new(struct ks_session *session, const struct ks_filter *filter)
{
	struct ks_io_tracker *tracker = KS_NEW(struct ks_io_tracker);
	const struct ks_header *header = session->header;
	const struct ks_kvm_arch *arch;
	struct ks_error unknown_arch;

	*tracker = (struct ks_io_tracker){ .session = session, .filter = filter };
	if (!ks_kvm_arch_of(header, &arch, &unknown_arch))
		KS_VEC_FOR_EACH(attr, &header->attrs.list)
			KS_VEC_PUSH(&tracker->events, ks_io_event_of(header, arch, *attr));
	return tracker;
}

int ks_io_tracker_check(const struct ks_io_tracker *tracker, struct ks_error *err)
{
	KS_VEC_FOR_EACH(event, &tracker->events)
		if (event->type == KS_IO_ACCESS)
			return 0;
	return ks_fail(err, -ENODATA,
		       "it holds no accesses to devices; record with `kvmscope record --full`");
}

void ks_io_tracker_set_sink(struct ks_io_tracker *tracker, struct ks_io_sink sink)
{
	tracker->sink = sink;
}

static struct tracked_vm *track(struct ks_io_tracker *tracker, struct ks_machine *machine)
{
	struct tracked_vm *vm = ks_map_get(&tracker->by_machine, (uintptr_t)machine);

	if (!vm) {
		vm = KS_NEW(struct tracked_vm);
		vm->machine = machine;
		KS_VEC_PUSH(&tracker->vms, vm);
		ks_map_put(&tracker->by_machine, (uintptr_t)machine, vm);
	}
	vm->is_active = true;
	return vm;
}

static struct ks_io_vm *sums_of(struct ks_io_tracker *tracker, const struct tracked_vm *vm)
{
	const struct ks_machine *machine = vm->machine;

	return ks_io_reading_vm(&tracker->pending,
				ks_machine_name(tracker->session->machines, machine), machine->pid,
				machine->start_time_ns ?: ks_machine_pid_reuses(machine));
}

/* ---- The guests' statistics ---- */

static void add_counts(struct ks_io_vm *sums, const struct ks_device *about,
		       const struct ks_io_counts *counts)
{
	struct ks_io_device *device = ks_io_vm_device(sums, about);

	if (!device)
		return;
	device->is_described = true;
	ks_io_counts_add(&device->counts, counts);
}

static void apply_reading(struct ks_io_tracker *tracker, struct tracked_vm *vm,
			  const struct ks_device_reading_chunk *head, uint64_t time_ns)
{
	struct ks_ints spent = vm->was_in_flight;

	vm->head = *head;
	vm->read_ns = time_ns;
	vm->was_in_flight = vm->in_flight;
	vm->in_flight = (struct ks_ints){ spent.items, .cap = spent.cap };
	vm->takes_counts = ks_filter_takes_time(tracker->filter, KS_MAX(time_ns, 1));
	if (!vm->takes_counts)
		return;

	struct ks_io_vm *sums = sums_of(tracker, vm);

	sums->was_read = true;
	KS_VEC_FOR_EACH(device, &vm->machine->devices.devices)
		add_counts(sums, device,
			   &(struct ks_io_counts){ head->span_ns, .ticks = head->ticks });
}

static void apply_counts(struct ks_io_tracker *tracker, struct tracked_vm *vm,
			 const struct ks_device_counts_chunk *found)
{
	const __auto_type devices = &vm->machine->devices.devices;
	size_t index = found->number - 1;

	if (index >= devices->len)
		return;

	uint32_t before =
		index < vm->was_in_flight.len ? (uint32_t)vm->was_in_flight.items[index] : 0;
	struct ks_io_counts counts = {
		.reads = found->reads,
		.writes = found->writes,
		.discards = found->discards,
		.read_bytes = found->read_bytes,
		.written_bytes = found->written_bytes,
		.wait_ns = found->wait_ns,
		.busy_ticks = found->busy_ticks,
		.interrupts = found->interrupts,
		.seen_busy_ns = found->in_flight ? vm->head.span_ns : 0,
		.max_in_flight = found->in_flight,
	};

	counts.watched_ns = vm->head.knows_io_waiters ? counts.seen_busy_ns : 0;
	counts.awaited_ns = vm->head.io_waiters ? counts.watched_ns : 0;
	counts.unexplained_drops = !ks_io_requests(&counts) && found->in_flight < before;
	if (!ks_io_requests(&counts) && before && found->in_flight) {
		counts.stalled_ns = vm->head.span_ns;
		counts.stalled_wait_ns = vm->head.span_ns * KS_MIN(before, found->in_flight);
	}
	while (vm->in_flight.len <= index)
		KS_VEC_PUSH(&vm->in_flight, 0);
	vm->in_flight.items[index] = (int32_t)found->in_flight;
	if (!vm->takes_counts)
		return;
	add_counts(sums_of(tracker, vm), &devices->items[index], &counts);
	if (tracker->sink.take)
		tracker->sink.take(tracker->sink.context, vm->machine, &devices->items[index],
				   &counts, vm->read_ns - KS_MIN(vm->read_ns, vm->head.span_ns),
				   vm->read_ns);
}

static void apply_chunk(struct ks_io_tracker *tracker, const struct ks_event *ev)
{
	struct ks_machines *machines = tracker->session->machines;
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);

	if (ev->chunk.kind == KS_CHUNK_DEVICES) {
		int32_t pid = ks_devices_chunk_get(&body).vmm_pid;

		if (!body.failed && pid > 0)
			track(tracker, ks_machines_get(machines, pid))->in_flight.len = 0;
	} else if (ev->chunk.kind == KS_CHUNK_DEVICE_READING) {
		struct ks_device_reading_chunk head = ks_device_reading_chunk_get(&body);

		if (!body.failed && head.vmm_pid > 0)
			apply_reading(tracker,
				      track(tracker, ks_machines_get(machines, head.vmm_pid)),
				      &head, ev->time_ns);
	} else if (ev->chunk.kind == KS_CHUNK_DEVICE_COUNTS) {
		struct ks_device_counts_chunk found = ks_device_counts_chunk_get(&body);

		if (!body.failed && found.vmm_pid > 0)
			apply_counts(tracker,
				     track(tracker, ks_machines_get(machines, found.vmm_pid)),
				     &found);
	}
}

/* ---- The host's events ---- */

static uint64_t raised_by(const struct ks_io_tracker *tracker, int32_t tid)
{
	const uint64_t *count = ks_map_get(&tracker->raised, (uint32_t)tid);

	return count ? *count : 0;
}

void ks_io_tracker_add_msis(struct ks_io_tracker *tracker, int32_t tid, uint64_t count)
{
	uint64_t *sum = ks_map_get(&tracker->raised, (uint32_t)tid);

	if (!sum && tracker->raised.len < MAX_RAISING_THREADS)
		ks_map_put(&tracker->raised, (uint32_t)tid,
			   sum = KS_ARENA_NEW(&tracker->arena, uint64_t));
	if (sum)
		*sum += count;
}

void ks_io_tracker_add_doorbell(struct ks_io_tracker *tracker, int32_t vm_pid,
				const struct ks_doorbell_sum *more)
{
	struct ks_machines *machines = tracker->session->machines;

	ks_vm_doorbells_add(&track(tracker, ks_machines_guest(machines, vm_pid))->doorbells,
			    machines, more);
}

static void apply_sample(struct ks_io_tracker *tracker, const struct ks_io_event *event,
			 const struct ks_event *ev)
{
	struct ks_machines *machines = tracker->session->machines;
	bool counts = ks_filter_takes_time(tracker->filter, ev->time_ns);

	if (event->type == KS_IO_MSI) {
		ks_io_tracker_add_msis(tracker, ev->tid, counts);
		return;
	}

	/* Any process of the host wakes threads, but only a VM accesses devices. */
	struct ks_machine *machine = event->type == KS_IO_ACCESS
					     ? ks_machines_get(machines, ev->pid)
					     : ks_map_get(&machines->by_pid, (uint32_t)ev->pid);

	if (machine)
		ks_vm_doorbells_apply(&track(tracker, machine)->doorbells, machines, event, ev,
				      counts);
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_io_tracker *tracker = context;

	if (ev->type == KS_RECORD_EVENT_UPDATE) {
		apply_chunk(tracker, ev);
	} else if (ev->type == PERF_RECORD_SAMPLE && ev->attr->index < tracker->events.len) {
		const struct ks_io_event *event = &tracker->events.items[ev->attr->index];

		if (event->type && ev->pid > 0)
			apply_sample(tracker, event, ev);
	}
}

static void on_sweep(void *context, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(vm, &((struct ks_io_tracker *)context)->vms)
		ks_sweep_keep_machine(sweep, (*vm)->machine);
}

struct ks_observer ks_io_tracker_observer(struct ks_io_tracker *tracker)
{
	return (struct ks_observer){ on_event, on_sweep, .context = tracker };
}

/* ---- From doorbells to controllers ---- */

/* The UART and the like wake the VMM's threads too, but are known by their addresses. */
static bool looks_like_doorbell(const struct ks_doorbell_sum *doorbell)
{
	return (doorbell->is_fast || doorbell->woken.len) &&
	       !ks_access_is_well_known(doorbell->access);
}

static struct ks_device block_of(struct ks_access access)
{
	struct ks_device block = { .kind = KS_DEVICE_CONTROLLER };
	uint64_t address = access.key >> 1;
	bool is_port = access.space == KS_SPACE_PORT;

	snprintf(block.address, sizeof(block.address), "%s%#" PRIx64, is_port ? "port " : "",
		 is_port ? address : address - address % DEVICE_BYTES);
	strcpy(block.name, block.address);
	return block;
}

/* Returns NULL if @doorbell is none. */
static struct ks_io_device *controller_of(struct ks_io_vm *sums, const struct ks_device_map *map,
					  const struct ks_doorbell_sum *doorbell,
					  const struct ks_map *blocks)
{
	const struct ks_device_range *range = ks_device_map_find(map, doorbell->access);
	struct ks_device block = block_of(doorbell->access);

	if (!range && !looks_like_doorbell(doorbell) &&
	    !ks_map_get(blocks, (doorbell->access.key >> 1) / DEVICE_BYTES))
		return NULL;
	/* Of a controller whose registers are unknown, only an ioeventfd's address surely is one.
	 */
	if (range && !range->is_doorbell && !doorbell->is_fast)
		return NULL;

	struct ks_io_device *controller =
		ks_io_vm_device(sums, range ? &map->devices.items[range->device] : &block);

	if (controller)
		controller->is_described = range;
	return controller;
}

static int compare_addresses(const void *left, const void *right)
{
	const struct ks_doorbell_sum *a = *(void *const *)left, *b = *(void *const *)right;

	return KS_COMPARE(a->access.space, b->access.space)
		       ?: KS_COMPARE(a->access.key, b->access.key);
}

static void add_doorbells(struct ks_io_vm *sums, const struct tracked_vm *vm)
{
	KS_VEC(const struct ks_doorbell_sum *) sorted = { 0 };
	KS_SCOPED(ks_map) blocks = { 0 };

	/* A queue whose backend was awake already is told by the other queues of its device. */
	KS_MAP_FOR_EACH(slot, &vm->doorbells.by_access) {
		const struct ks_doorbell_sum *doorbell = slot->value;

		KS_VEC_PUSH(&sorted, doorbell);
		if (doorbell->access.space != KS_SPACE_PORT && looks_like_doorbell(doorbell) &&
		    (doorbell->access.key >> 1) % DEVICE_BYTES != VIRTIO_MMIO_DOORBELL)
			ks_map_put(&blocks, (doorbell->access.key >> 1) / DEVICE_BYTES, slot);
	}
	KS_VEC_SORT(&sorted, compare_addresses);
	KS_VEC_FOR_EACH(doorbell, &sorted) {
		struct ks_io_device *controller =
			controller_of(sums, &vm->machine->devices, *doorbell, &blocks);

		if (!controller)
			continue;
		controller->kicks += (*doorbell)->writes;
		for (size_t i = 0; i < (*doorbell)->woken.len; i++)
			ks_io_backends_add(&controller->backends, &(*doorbell)->woken.list[i]);
	}
	free(sorted.items);
}

/* An interrupt tells only the thread that raised it, so that must serve no other controller. */
static void add_raised(const struct ks_io_tracker *tracker, struct ks_io_vm *sums)
{
	KS_SCOPED(ks_map) served = { 0 }; /* by tid: its controller, or the VM if it has several */

	KS_VEC_FOR_EACH(device, &sums->devices) {
		for (size_t i = 0; i < (*device)->backends.len; i++) {
			uint32_t tid = (uint32_t)(*device)->backends.list[i].tid;

			ks_map_put(&served, tid, ks_map_get(&served, tid) ? (void *)sums : *device);
		}
	}
	KS_VEC_FOR_EACH(item, &sums->devices) {
		struct ks_io_device *device = *item;

		device->knows_raised = true;
		for (size_t i = 0; i < device->backends.len; i++) {
			int32_t tid = device->backends.list[i].tid;

			device->knows_raised &= ks_map_get(&served, (uint32_t)tid) == device;
			device->raised += raised_by(tracker, tid);
		}
		/* A device that interrupts on a line raises no MSI. */
		device->knows_raised &= device->raised > 0;
	}
}

static void settle_vm(struct ks_io_tracker *tracker, struct tracked_vm *vm)
{
	struct ks_io_vm *sums = sums_of(tracker, vm);
	struct ks_machines *machines = tracker->session->machines;
	int32_t pid = vm->machine->pid;
	struct ks_filter of_vms = *tracker->filter;

	of_vms.vcpus.len = 0;
	sums->is_left_out = !ks_filter_takes_thread(
		&of_vms, machines,
		vm->machine->leader ?: ks_machine_thread(machines, machines->host, pid, pid));
	sums->is_sampled |= vm->head.vmm_pid > 0;
	ks_io_vm_set_obstacle(sums, vm->machine->device_obstacle);
	KS_VEC_FOR_EACH(device, &vm->machine->devices.devices)
		add_counts(sums, device, &(struct ks_io_counts){ 0 });
	ks_io_vm_find_iostats_off(sums);
	add_doorbells(sums, vm);
	ks_vm_doorbells_restart(&vm->doorbells);
}

/* A VM that has ended is let go after its first interval without an event. */
static bool is_kept(struct ks_io_tracker *tracker, struct tracked_vm *vm)
{
	if (vm->is_active || !vm->machine->sweeps_since_end) {
		vm->is_active = false;
		return true;
	}
	ks_map_remove(&tracker->by_machine, (uintptr_t)vm->machine);
	free_vm(vm);
	return false;
}

const struct ks_io_reading *ks_io_tracker_read(struct ks_io_tracker *tracker)
{
	KS_VEC_KEEP(vm, &tracker->vms, is_kept(tracker, *vm));
	KS_VEC_FOR_EACH(vm, &tracker->vms)
		settle_vm(tracker, *vm);
	KS_VEC_FOR_EACH(sums, &tracker->pending.vms)
		add_raised(tracker, *sums);
	ks_map_fini(&tracker->raised);
	ks_arena_fini(&tracker->arena);
	ks_io_reading_fini(&tracker->latest);
	tracker->latest = tracker->pending;
	tracker->pending = (struct ks_io_reading){ 0 };
	return &tracker->latest;
}

const struct ks_io_reading *ks_io_tracker_latest(const struct ks_io_tracker *tracker)
{
	return &tracker->latest;
}

/* ---- The row in the table of analyses ---- */

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err)
{
	KS_AUTO(ks_io_tracker) tracker = ks_io_tracker_new(session, filter);

	KS_TRY(ks_io_tracker_check(tracker, err));
	*out = ks_io_tracker_observer(KS_TAKE(tracker));
	return 0;
}

static void analysis_finish(void *tracker)
{
	ks_io_tracker_read(tracker);
}

static void analysis_free(void *tracker)
{
	ks_io_tracker_free(tracker);
}

const struct ks_analysis ks_io_analysis = { "devices", analysis_open, .free = analysis_free,
					    .finish = analysis_finish };
