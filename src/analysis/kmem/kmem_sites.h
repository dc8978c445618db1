/* kmem_sites.h - names the call sites of allocations, once the whole recording has been read. */
#pragma once
#include "analysis/kmem/kmem_ledger.h"
#include "machine/model/machine.h"

struct ks_kmem_site {
	uint64_t address;
	const char *symbol, *module; /* borrowed; NULL if unknown or not in a module */
	uint64_t offset;
};

/* Returns the first frame of @key outside the page allocator and its wrappers. */
struct ks_kmem_site ks_kmem_site_of(struct ks_machines *machines, const struct ks_kmem_key *key);

/* Ignores the leading underscores of @symbol. @prefixes ends with NULL. */
bool ks_symbol_has_prefix(const char *symbol, const char *const *prefixes);
