/* kmem_sites.h - names the call sites of allocations, once the whole recording has been read. */
#pragma once
#include "analysis/kmem/kmem_ledger.h"
#include "machine/machine.h"

struct ks_kmem_site {
	uint64_t address;
	const char *symbol, *module; /* NULL if unknown, and for the kernel itself; borrowed */
	uint64_t offset;
};

/* The first frame of @key that is not the page allocator, or one of its wrappers. */
struct ks_kmem_site ks_kmem_site_of(struct ks_machines *machines, const struct ks_kmem_key *key);
