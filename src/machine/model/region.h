/* region.h - the addresses around a sample's that its thread would resolve in the same way. */
#pragma once
#include "machine/model/origin.h"

/* No region crosses a multiple of this power of two, so neither does a guest's mode change in one.
 */
#define KS_REGION_BITS 28

struct ks_region {
	uint64_t first, last;
};

/*
 * Finds the addresses that have the mode and the dso of @origin's frame, at the same offset, until
 * the machines next change. Returns false if each has to be resolved by itself.
 */
bool ks_region_of(const struct ks_machines *machines, const struct ks_origin *origin,
		  struct ks_region *region);
