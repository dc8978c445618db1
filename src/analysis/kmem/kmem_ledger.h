/*
 * kmem_ledger.h - the accounts of one allocator. It remembers an allocation only until it is freed,
 * and counts by address: names come afterwards. All zeroes is an empty ledger.
 */
#pragma once
#include "base/interner.h"
#include "base/map.h"

/* Enough to reach past the page allocator's wrappers, which nest five deep in Linux 6.14. */
#define KS_KMEM_FRAMES 8

struct ks_kmem_amount {
	uint64_t hits, requested, allocated;
};

/* What became of allocations. Those that were requested and have no other outcome are live. */
enum ks_kmem_outcome {
	KS_KMEM_REQUESTED,
	KS_KMEM_FAILED,
	KS_KMEM_FREED,
	KS_KMEM_FREED_UNSEEN, /* no free was traced, but the address was reused */
	KS_KMEM_UNMATCHED,    /* frees of what was allocated before the recording */
	KS_KMEM_OUTCOMES,
};

struct ks_kmem_counts {
	struct ks_kmem_amount outcomes[KS_KMEM_OUTCOMES];
	uint64_t pingpong; /* freed on another CPU than the one that allocated */
	uint64_t cross_node, unknown_node;
};

/* A key is compared as bytes, so it must have no padding. */
struct ks_kmem_key {
	struct ks_kmem_owner *owner;
	uint64_t modules_ns; /* the time of the host's latest module load, or 0 */
	uint64_t gfp_flags;  /* this and the next two are only for pages */
	uint32_t order, migrate_type;
	uint64_t at[KS_KMEM_FRAMES]; /* a call chain, leaf first; a call site; or an address */
};

struct ks_kmem_tally {
	struct ks_kmem_counts counts;
	struct ks_kmem_key key;
	const struct ks_kmem_tally *last_caller; /* in the tally of an address */
};

struct ks_kmem_tallies {
	struct ks_interner keys;
	KS_VEC(struct ks_kmem_tally *) list; /* by the key's number */
	struct ks_arena arena;
};

struct ks_kmem_ledger {
	struct ks_kmem_tallies callers, addresses;
	struct ks_kmem_object **buckets; /* chains of the live objects, by a hash of the address */
	size_t bucket_count, live_count;
	struct ks_kmem_object *spare;
	struct ks_arena arena;
};

struct ks_kmem_allocation {
	struct ks_kmem_tally *caller;
	struct ks_kmem_tally *by_address; /* may be NULL */
	uint64_t requested, allocated;
	int32_t cpu;
};

void ks_kmem_tallies_fini(struct ks_kmem_tallies *tallies);
void ks_kmem_ledger_fini(struct ks_kmem_ledger *ledger);

/* Finds or adds the tally of @key. A tally never moves. */
struct ks_kmem_tally *ks_kmem_tallies_get(struct ks_kmem_tallies *tallies,
					  const struct ks_kmem_key *key);

void ks_kmem_ledger_allocate(struct ks_kmem_ledger *ledger, uint64_t address,
			     const struct ks_kmem_allocation *allocation);
void ks_kmem_ledger_fail(const struct ks_kmem_allocation *allocation);
/* @size is UINT64_MAX if the event gives none. Returns false if nothing is live at @address. */
bool ks_kmem_ledger_release(struct ks_kmem_ledger *ledger, uint64_t address, uint64_t size,
			    int32_t cpu);

void ks_kmem_counts_add(struct ks_kmem_counts *sum, const struct ks_kmem_counts *more);
struct ks_kmem_amount ks_kmem_counts_live(const struct ks_kmem_counts *counts);

static inline void ks_kmem_amount_add(struct ks_kmem_amount *sum, struct ks_kmem_amount more)
{
	sum->hits += more.hits;
	sum->requested += more.requested;
	sum->allocated += more.allocated;
}

static inline struct ks_kmem_amount ks_kmem_amount_less(struct ks_kmem_amount whole,
							struct ks_kmem_amount part)
{
	return (struct ks_kmem_amount){ whole.hits - part.hits, whole.requested - part.requested,
					whole.allocated - part.allocated };
}
