/* maps.h - what is mapped where in one address space. All zeroes is an empty one. */
#pragma once
#include "base/vec.h"

struct ks_mapping {
	uint64_t start, end;
	uint64_t offset;    /* in @dso, of @start */
	struct ks_dso *dso; /* borrowed */
};

/* Sorted, and never overlapping. */
struct ks_maps {
	struct ks_mapping *items;
	size_t len, cap;
};

/* Leaves @maps empty. */
void ks_maps_fini(struct ks_maps *maps);

/* Replaces whatever it overlaps, as mmap(2) does. With no dso it only clears its range. */
void ks_maps_insert(struct ks_maps *maps, struct ks_mapping mapping);

/* Inserts only those parts of @mapping that are not mapped yet. */
void ks_maps_fill(struct ks_maps *maps, struct ks_mapping mapping);

/* Returns the index of the first mapping that ends above @address, or maps->len. */
size_t ks_maps_first_ending_after(const struct ks_maps *maps, uint64_t address);

/* Where the first mapping above @address starts, or @limit if that is lower. */
uint64_t ks_maps_next_start(const struct ks_maps *maps, uint64_t address, uint64_t limit);

static inline const struct ks_mapping *ks_maps_find(const struct ks_maps *maps, uint64_t address)
{
	const struct ks_mapping *mapping = maps->items;
	size_t count = maps->len;

	if (!count || address < mapping->start)
		return NULL;
	for (size_t half; (half = count / 2); count -= half)
		mapping += mapping[half].start <= address ? half : 0;
	return address < mapping->end ? mapping : NULL;
}
