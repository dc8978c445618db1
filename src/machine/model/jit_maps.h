/*
 * jit_maps.h - where the functions of a JIT compiler lie. There can be millions, placed in any
 * order, so one sorted array as in maps.h would take quadratic time to fill. All zeroes is empty.
 */
#pragma once
#include "base/map.h"
#include "machine/model/maps.h"

#define KS_JIT_GRANULE_BYTES ((uint64_t)64 << 10)

struct ks_jit_maps {
	struct ks_map granules; /* a struct ks_maps for each, by its number */
	size_t memory;		/* about how much it takes */
};

/* Leaves @maps empty. */
void ks_jit_maps_fini(struct ks_jit_maps *maps);

/* @to must be empty. */
void ks_jit_maps_copy(struct ks_jit_maps *to, const struct ks_jit_maps *from);

/* Replaces whatever it overlaps. It takes time and memory for each granule that it touches. */
void ks_jit_maps_insert(struct ks_jit_maps *maps, struct ks_mapping mapping);

/* These two take a range of any size. */
void ks_jit_maps_clear(struct ks_jit_maps *maps, uint64_t start, uint64_t end);
bool ks_jit_maps_overlap(const struct ks_jit_maps *maps, uint64_t start, uint64_t end);

/* The result may be only a piece of what was inserted. It is valid until @maps changes. */
static inline const struct ks_mapping *ks_jit_maps_find(const struct ks_jit_maps *maps,
							uint64_t address)
{
	const struct ks_maps *granule = ks_map_get(&maps->granules, address / KS_JIT_GRANULE_BYTES);

	return granule ? ks_maps_find(granule, address) : NULL;
}
