/* maps.h - what is mapped where in one address space. All zeroes is an empty one. */
#pragma once
#include "base/vec.h"

struct ks_mapping {
	uint64_t start, end;
	uint64_t offset;    /* in @dso, of @start */
	struct ks_dso *dso; /* borrowed */
};

/* Some neighbouring mappings, and at least one. */
struct ks_maps_block {
	uint64_t start; /* of the first */
	struct ks_mapping *items;
	size_t len, cap;
};

/*
 * Mappings are sorted, and never overlap. There can be millions, which come in any order, so they
 * are kept in small blocks, and an insertion moves only a part of one.
 */
struct ks_maps {
	KS_VEC(struct ks_maps_block) blocks;
	size_t count; /* of mappings */
};

/* Leaves @maps empty. */
void ks_maps_fini(struct ks_maps *maps);

/* @to must be empty. */
void ks_maps_copy(struct ks_maps *to, const struct ks_maps *from);

/* Replaces whatever it overlaps, as mmap(2) does. With no dso it only clears its range. */
void ks_maps_insert(struct ks_maps *maps, struct ks_mapping mapping);

/* Inserts only those parts of @mapping that are not mapped yet. */
void ks_maps_fill(struct ks_maps *maps, struct ks_mapping mapping);

/* These three return a mapping, which is valid until the next insertion, or NULL. */
const struct ks_mapping *ks_maps_find(const struct ks_maps *maps, uint64_t address);
const struct ks_mapping *ks_maps_first_ending_after(const struct ks_maps *maps, uint64_t address);
const struct ks_mapping *ks_maps_last_starting_before(const struct ks_maps *maps, uint64_t address);

/* Where the first mapping above @address starts, or @limit if that is lower. */
uint64_t ks_maps_next_start(const struct ks_maps *maps, uint64_t address, uint64_t limit);

/* Whether any address from @start up to @end is mapped. */
bool ks_maps_overlap(const struct ks_maps *maps, uint64_t start, uint64_t end);

/* Declares @mapping, which points to each mapping in turn. A `break` does not end this loop. */
#define KS_MAPS_FOR_EACH(mapping, maps)                                                            \
	KS_VEC_FOR_EACH(block_, &(maps)->blocks)                                                   \
		KS_VEC_FOR_EACH(mapping, block_)
