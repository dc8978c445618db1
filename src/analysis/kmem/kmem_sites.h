/* kmem_sites.h - names the call sites of allocations, once the whole recording has been read. */
#pragma once
#include "analysis/kmem/kmem_ledger.h"
#include "machine/machine.h"

struct ks_kmem_site {
	uint64_t address;
	const char *symbol, *module; /* NULL if unknown, and for the kernel itself; borrowed */
	uint64_t offset;
};

/* An address that must lie in one of some functions: that of a tracepoint, as sampled. */
struct ks_kmem_landmark {
	uint64_t address;
	const char *const *functions; /* up to NULL */
};

struct ks_kmem_namer {
	struct ks_machines *machines;
	struct ks_kmem_landmark landmark; /* may be all zeroes */
	bool checked, distrusted;
};

/* The first frame of @key that is not the page allocator, or one of its wrappers. */
struct ks_kmem_site ks_kmem_site_of(struct ks_kmem_namer *namer, const struct ks_kmem_key *key);
