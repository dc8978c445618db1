#include "analysis/memory/arrivals.h"

#define MIB (UINT64_C(1) << 20)
/* A VMM grows by less than this in a reading unless it fills the guest's RAM. */
#define LEAST_STEP_BYTES MIB
#define LEAST_RECEIVED_BYTES (16 * MIB)
/* Before it boots, a VMM may load a kernel and an initrd, but does so in a moment. */
#define LOADING_READINGS 2
#define FIRMWARE_BYTES MIB
#define BOOT_LOADER_BYTES (4096 * MIB)
/* How long after the source has sent everything the destination may start. */
#define HANDOVER_NS (5 * KS_NS_PER_S)

void ks_arrival_read(struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *sizes)
{
	const struct ks_vm_memory_chunk *before = &vm->latest;
	struct ks_arrival *arrival = &vm->arrival;
	uint64_t grown_bytes =
		ks_gain(sizes->anonymous_bytes + sizes->shared_bytes + sizes->swapped_bytes,
			before->anonymous_bytes + before->shared_bytes + before->swapped_bytes);

	/* The reading that ends the wait counts too. A guest that runs makes itself grow. */
	if (!before->pid || grown_bytes < LEAST_STEP_BYTES ||
	    (arrival->first_run_ns && arrival->first_run_ns < vm->read_ns))
		return;
	arrival->received_bytes += grown_bytes;
	if (!arrival->first_run_ns && !arrival->readings++)
		arrival->start_ns = vm->read_ns;
}

static struct ks_migration *find_source(struct ks_vm_memory *const *vms, size_t count,
					struct ks_arrival *arrival)
{
	struct ks_migration *found = NULL;

	for (size_t i = 0; i < count; i++) {
		KS_VEC_FOR_EACH(migration, &vms[i]->migrations) {
			const struct ks_final_stop *stop = &migration->stop;

			if (!stop->start_ns || stop->start_ns > arrival->first_run_ns ||
			    (stop->end_ns && stop->end_ns + HANDOVER_NS < arrival->first_run_ns) ||
			    (found && found->stop.start_ns > stop->start_ns))
				continue;
			found = migration;
			arrival->source = vms[i];
		}
	}
	return found;
}

static void decide(struct ks_vm_memory *const *sources, size_t count, struct ks_arrival *arrival)
{
	if (!arrival->has_waited || (arrival->has_exited && arrival->first_ip < FIRMWARE_BYTES))
		return;

	bool was_filled = arrival->readings && arrival->received_bytes >= LEAST_RECEIVED_BYTES;
	struct ks_migration *source =
		arrival->received_bytes ? find_source(sources, count, arrival) : NULL;

	arrival->is_destination =
		source || (was_filled && (arrival->readings > LOADING_READINGS ||
					  arrival->first_ip >= BOOT_LOADER_BYTES));
	/* After post-copy the source's thread works on. */
	if (source && (!source->stop.end_ns || source->stop.end_ns > arrival->first_run_ns))
		source->stop.end_ns = arrival->first_run_ns;
}

void ks_arrivals_decide(struct ks_vm_memory *const *vms, size_t count)
{
	KS_VEC(struct ks_vm_memory *) sources = { 0 };

	for (size_t i = 0; i < count; i++)
		if (vms[i]->migrations.len)
			KS_VEC_PUSH(&sources, vms[i]);
	for (size_t i = 0; i < count; i++)
		decide(sources.items, sources.len, &vms[i]->arrival);
	free(sources.items);
}
