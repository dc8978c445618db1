/* bpf_regions.h - hands out runs of the one array in which BPF finds the RAM of all guests. */
#pragma once
#include "base/map.h"
#include "guest/memory/ram.h"

struct ks_region_run {
	uint32_t first, count;
	struct ks_ram_region regions[];
};

/* Set @capacity and leave the rest zeroes. */
struct ks_bpf_regions {
	uint32_t capacity;
	uint32_t next;	      /* where the search for room begins */
	struct ks_map by_kvm; /* of struct ks_region_run */
};

void ks_bpf_regions_fini(struct ks_bpf_regions *all);

/*
 * Returns the run for the guest @kvm with this @ram, or NULL if there is no room. *is_new says
 * whether it has yet to be written. A new run never overlaps the guest's last one, which a program
 * may still be reading.
 */
const struct ks_region_run *ks_bpf_regions_place(struct ks_bpf_regions *all, uint64_t kvm,
						 const struct ks_ram *ram, bool *is_new);
void ks_bpf_regions_remove(struct ks_bpf_regions *all, uint64_t kvm);
