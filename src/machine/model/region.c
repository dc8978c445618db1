#include "machine/model/region.h"

static void narrow(struct ks_region *region, uint64_t first, uint64_t last)
{
	region->first = KS_MAX(region->first, first);
	region->last = KS_MIN(region->last, last);
}

/* Narrows @region to the mapping or the gap that holds @ip. Returns that mapping, or NULL. */
static const struct ks_mapping *narrow_by_maps(struct ks_region *region, const struct ks_maps *maps,
					       uint64_t ip)
{
	const struct ks_mapping *next = ks_maps_first_ending_after(maps, ip);

	if (next && next->start <= ip) {
		narrow(region, next->start, next->end - 1);
		return next;
	}

	const struct ks_mapping *previous = ks_maps_last_starting_before(maps, ip);

	narrow(region, previous ? previous->end : 0, next ? next->start - 1 : UINT64_MAX);
	return NULL;
}

/* A sample in a module that may be loaded late, or beside the image, is placed by its time. */
static bool narrow_in_guest_kernel(struct ks_region *region, const struct ks_kernel *kernel,
				   uint64_t ip)
{
	const struct ks_mapping *module = narrow_by_maps(region, &kernel->modules, ip);

	if (module)
		return !module->dso->loaded_ns;
	if (kernel->described && !kernel->inherited)
		narrow(region, kernel->anchor_address, kernel->end - 1);
	return ip >= region->first && ip <= region->last;
}

bool ks_region_of(const struct ks_machines *machines, const struct ks_origin *origin,
		  struct ks_region *region)
{
	const uint64_t ip = origin->frame.ip, mask = (UINT64_C(1) << KS_REGION_BITS) - 1;
	enum ks_mode mode = origin->frame.mode;

	if (machines->options.guest_code || origin->thread->process->jit ||
	    ks_thread_runs_nested_guest(origin->thread))
		return false;
	*region = (struct ks_region){ ip & ~mask, ip | mask };

	/* A guest's mode is final only where the address agrees with it. */
	if (mode == KS_MODE_GUEST_KERNEL)
		return (int64_t)ip < 0 &&
		       narrow_in_guest_kernel(region, &origin->machine->kernel, ip);
	if (mode == KS_MODE_GUEST_USER && (int64_t)ip <= UINT32_MAX)
		return false;
	if (mode == KS_MODE_HOST_KERNEL)
		narrow_by_maps(region, &origin->machine->kernel.modules, ip);
	else if (origin->user_maps)
		narrow_by_maps(region, origin->user_maps, ip);
	return true;
}
