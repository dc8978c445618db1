#include "capture/guests/bpf_regions.h"

void ks_bpf_regions_fini(struct ks_bpf_regions *all)
{
	KS_MAP_FOR_EACH(slot, &all->by_kvm)
		free(slot->value);
	ks_map_fini(&all->by_kvm);
}

/* Returns the first place from @first on that has room for @count regions, or one past the end. */
static uint32_t room_from(const struct ks_bpf_regions *all, uint32_t first, uint32_t count)
{
	for (bool has_moved = true; has_moved;) {
		has_moved = false;
		KS_MAP_FOR_EACH(slot, &all->by_kvm) {
			const struct ks_region_run *run = slot->value;

			if (run->first < first + count && first < run->first + run->count) {
				first = run->first + run->count;
				has_moved = true;
			}
		}
	}
	return first;
}

const struct ks_region_run *ks_bpf_regions_place(struct ks_bpf_regions *all, uint64_t kvm,
						 const struct ks_ram *ram, bool *is_new)
{
	struct ks_region_run *run = ks_map_get(&all->by_kvm, kvm);
	uint32_t count = (uint32_t)ram->regions.len;
	size_t size = count * sizeof(*run->regions);

	if (!count)
		return NULL;
	*is_new =
		!run || run->count != count || memcmp(run->regions, ram->regions.items, size) != 0;
	if (!*is_new)
		return run;

	uint32_t first = room_from(all, all->next, count);

	if (first + count > all->capacity)
		first = room_from(all, 0, count);
	if (first + count > all->capacity)
		return NULL;
	free(run);
	run = ks_calloc(1, sizeof(*run) + size);
	*run = (struct ks_region_run){ .first = first, .count = count };
	memcpy(run->regions, ram->regions.items, size);
	ks_map_put(&all->by_kvm, kvm, run);
	all->next = first + count;
	return run;
}

void ks_bpf_regions_remove(struct ks_bpf_regions *all, uint64_t kvm)
{
	free(ks_map_remove(&all->by_kvm, kvm));
}
