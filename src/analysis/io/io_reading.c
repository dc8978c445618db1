#include "analysis/io/io_reading.h"

#include <xxhash.h>

#define MAX_DEVICES 4096
/* A write with a flush before and after it counts as one request. */
#define MAX_INTERRUPTS_PER_REQUEST 3
/* Counters are not read at one instant, and a reset or a poll for media is never counted. */
#define MAX_STRAY_COMPLETIONS 2

void ks_io_backends_add(struct ks_io_backends *backends, const struct ks_io_backend *more)
{
	struct ks_io_backend *list = backends->list, sum = *more;
	size_t at = 0;

	while (at < backends->len && list[at].tid != more->tid)
		at++;
	/* In a full list, a new thread takes the place of the one that was woken least. */
	if (at < backends->len)
		sum.wakes += list[at].wakes;
	else if (backends->len < KS_MAX_IO_BACKENDS)
		backends->len++;
	else
		at--;
	for (; at && list[at - 1].wakes < sum.wakes; at--)
		list[at] = list[at - 1];
	list[at] = sum;
}

void ks_io_reading_fini(struct ks_io_reading *reading)
{
	KS_VEC_FOR_EACH(item, &reading->vms) {
		struct ks_io_vm *vm = *item;

		KS_VEC_FOR_EACH(device, &vm->devices)
			free(*device);
		free(vm->devices.items);
		ks_map_fini(&vm->by_identity);
		free(vm->name);
		free(vm->obstacle);
		free(vm);
	}
	free(reading->vms.items);
	ks_map_fini(&reading->by_identity);
	ks_map_fini(&reading->by_pid);
	*reading = (struct ks_io_reading){ 0 };
}

const struct ks_io_vm *ks_io_reading_find(const struct ks_io_reading *reading, const char *name,
					  int32_t pid)
{
	const struct ks_io_vm *found = NULL;

	for (const struct ks_io_vm *vm = ks_map_get(&reading->by_pid, (uint32_t)pid); vm;
	     vm = vm->earlier)
		if (!strcmp(vm->name, name))
			found = vm;
	return found;
}

struct ks_io_vm *ks_io_reading_vm(struct ks_io_reading *reading, const char *name, int32_t pid,
				  uint64_t start_ns)
{
	uint64_t identity = ks_hash_pair((uint32_t)pid, start_ns);
	struct ks_io_vm *vm = ks_map_get(&reading->by_identity, identity);

	if (!vm) {
		vm = KS_NEW(struct ks_io_vm);
		*vm = (struct ks_io_vm){ .pid = pid, .start_ns = start_ns };
		vm->earlier = ks_map_get(&reading->by_pid, (uint32_t)pid);
		ks_map_put(&reading->by_pid, (uint32_t)pid, vm);
		KS_VEC_PUSH(&reading->vms, vm);
		ks_map_put(&reading->by_identity, identity, vm);
	}
	if (!vm->name || strcmp(vm->name, name) != 0) {
		free(vm->name);
		vm->name = ks_strdup(name);
	}
	return vm;
}

/* A controller's name changes with its disks, and two namespaces may each have an eth0. */
static uint64_t identity_of(enum ks_device_kind kind, const char *name, const char *address)
{
	return XXH3_64bits_withSeed(name, kind == KS_DEVICE_CONTROLLER ? 0 : strlen(name),
				    XXH3_64bits_withSeed(address, strlen(address), kind));
}

struct ks_io_device *ks_io_vm_device(struct ks_io_vm *vm, const struct ks_device *about)
{
	uint64_t identity = identity_of(about->kind, about->name, about->address);
	struct ks_io_device *device = ks_map_get(&vm->by_identity, identity);

	if (!device && vm->devices.len >= MAX_DEVICES)
		return NULL;
	if (!device) {
		device = KS_NEW(struct ks_io_device);
		KS_VEC_PUSH(&vm->devices, device);
		ks_map_put(&vm->by_identity, identity, device);
	}
	device->about = *about;
	return device;
}

void ks_io_vm_set_obstacle(struct ks_io_vm *vm, const char *obstacle)
{
	free(vm->obstacle);
	vm->obstacle = obstacle ? ks_strdup(obstacle) : NULL;
}

const char *ks_io_why_unread(const struct ks_io_vm *vm)
{
	if (vm->is_sampled && !vm->obstacle)
		return "its own statistics are read only now and then, and no reading fell in this "
		       "time; choose a longer span";
	return vm->obstacle
		       ?: "its own statistics were not read in this time; `kvmscope record "
			  "--full` and `kvmscope io live` read them";
}

const struct ks_io_device *ks_io_controller_of(const struct ks_io_vm *vm,
					       const struct ks_io_device *device)
{
	const char *address = device->about.address;

	return *address ? ks_map_get(&vm->by_identity,
				     identity_of(KS_DEVICE_CONTROLLER, "", address))
			: NULL;
}

static bool has_spare_interrupts(const struct ks_io_vm *vm, const struct ks_io_device *disk)
{
	const struct ks_io_device *controller = ks_io_controller_of(vm, disk);
	uint64_t requests = 0;

	if (!controller || !controller->counts.interrupts)
		return false;
	KS_VEC_FOR_EACH(other, &vm->devices)
		if (*other != controller && !strcmp((*other)->about.address, disk->about.address))
			requests += ks_io_requests(&(*other)->counts);
	return controller->counts.interrupts >
	       MAX_INTERRUPTS_PER_REQUEST * requests + MAX_STRAY_COMPLETIONS;
}

/*
 * With queue/iostats at 0, a disk has requests in flight and completes none, like one that hangs.
 * But that would raise no interrupts, and its requests would not get fewer. The flag itself has had
 * several places and values, which BTF does not tell.
 */
void ks_io_vm_find_iostats_off(struct ks_io_vm *vm)
{
	KS_VEC_FOR_EACH(item, &vm->devices) {
		struct ks_io_device *disk = *item;
		const struct ks_io_counts *counts = &disk->counts;

		disk->has_iostats_off = counts->max_in_flight && !ks_io_requests(counts) &&
					(counts->unexplained_drops > MAX_STRAY_COMPLETIONS ||
					 has_spare_interrupts(vm, disk));
	}
}

void ks_io_counts_add(struct ks_io_counts *sum, const struct ks_io_counts *later)
{
	/* The time of the requests that were stalled is now a part of their latency. */
	if (ks_io_requests(later))
		sum->stalled_ns = sum->stalled_wait_ns = 0;
	sum->span_ns += later->span_ns;
	sum->ticks += later->ticks;
	sum->reads += later->reads;
	sum->writes += later->writes;
	sum->discards += later->discards;
	sum->read_bytes += later->read_bytes;
	sum->written_bytes += later->written_bytes;
	sum->wait_ns += later->wait_ns;
	sum->busy_ticks += later->busy_ticks;
	sum->interrupts += later->interrupts;
	sum->seen_busy_ns += later->seen_busy_ns;
	sum->watched_ns += later->watched_ns;
	sum->awaited_ns += later->awaited_ns;
	sum->unexplained_drops += later->unexplained_drops;
	sum->stalled_ns += later->stalled_ns;
	sum->stalled_wait_ns += later->stalled_wait_ns;
	sum->max_in_flight = KS_MAX(sum->max_in_flight, later->max_in_flight);
}

static void add_device(struct ks_io_device *sum, const struct ks_io_device *later)
{
	sum->is_described = later->is_described;
	ks_io_counts_add(&sum->counts, &later->counts);
	sum->kicks += later->kicks;
	sum->knows_raised |= later->knows_raised;
	sum->raised += later->raised;
	for (size_t i = 0; i < later->backends.len; i++)
		ks_io_backends_add(&sum->backends, &later->backends.list[i]);
}

void ks_io_reading_add(struct ks_io_reading *sum, const struct ks_io_reading *later)
{
	KS_VEC_FOR_EACH(item, &later->vms) {
		const struct ks_io_vm *from = *item;
		struct ks_io_vm *vm = ks_io_reading_vm(sum, from->name, from->pid, from->start_ns);

		ks_io_vm_set_obstacle(vm, from->obstacle);
		vm->was_read |= from->was_read;
		vm->is_sampled |= from->is_sampled;
		vm->is_left_out = from->is_left_out;
		KS_VEC_FOR_EACH(device, &from->devices) {
			struct ks_io_device *total = ks_io_vm_device(vm, &(*device)->about);

			if (total)
				add_device(total, *device);
		}
		ks_io_vm_find_iostats_off(vm);
	}
}

/*
 * The sum of the latencies is exact while requests come one at a time, and too high where they
 * overlap. The guest's busy ticks are too many where requests are shorter than a tick, and from
 * Linux 5.0 to 6.9 too few where they are longer. Our own readings then make up for that.
 */
uint64_t ks_io_busy_ns(const struct ks_io_counts *counts)
{
	double ticked = counts->ticks ? (double)counts->busy_ticks / (double)counts->ticks : 0;
	uint64_t ticked_ns =
		ticked < 1 ? (uint64_t)(ticked * (double)counts->span_ns) : counts->span_ns;

	return KS_MIN(counts->wait_ns + counts->stalled_ns,
		      KS_MAX(ticked_ns, counts->seen_busy_ns));
}

/* This is Little's law, as in iostat's aqu-sz. */
double ks_io_in_flight(const struct ks_io_counts *counts)
{
	return ((double)counts->wait_ns + (double)counts->stalled_wait_ns) /
	       (double)KS_MAX(counts->span_ns, 1);
}
