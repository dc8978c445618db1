/* xarray.h - the tree of a file's page cache, which before Linux 4.20 was called a radix tree. */
#pragma once
#include "guest/kernel/kernel.h"

/* The low two bits of a pointer to a node. */
#define KS_XARRAY_MARK 2
#define KS_RADIX_TREE_MARK 1
#define KS_XARRAY_MAX_SLOTS 64

/* The entries of some neighbouring pages, as they were when they were read. All zeroes has none. */
struct ks_xarray_leaf {
	uint64_t cache_gva, first_index;
	uint64_t entries[KS_XARRAY_MAX_SLOTS];
};

/*
 * Returns the gva of the struct page at the head of the folio that holds @index, or 0. It takes
 * that from @leaf, which is read anew only if it is of other pages.
 */
uint64_t ks_xarray_folio(struct ks_vspace *space, const struct ks_guest_layout *layout,
			 uint64_t cache_gva, uint64_t index, struct ks_xarray_leaf *leaf);
