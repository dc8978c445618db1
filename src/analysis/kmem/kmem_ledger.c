#include "analysis/kmem/kmem_ledger.h"

/* Most ledgers then have no two objects in one bucket, so that a search has no branch to miss. */
#define MIN_BUCKETS 4096

/* Objects come and go all the time, and a ks_map would have to move others at each removal. */
struct ks_kmem_object {
	uint64_t address;
	struct ks_kmem_object *next; /* in its bucket, or among the spare ones */
	struct ks_kmem_allocation allocation;
};

void ks_kmem_tallies_fini(struct ks_kmem_tallies *tallies)
{
	ks_interner_fini(&tallies->keys);
	free(tallies->list.items);
	ks_arena_fini(&tallies->arena);
}

void ks_kmem_ledger_fini(struct ks_kmem_ledger *ledger)
{
	ks_kmem_tallies_fini(&ledger->callers);
	ks_kmem_tallies_fini(&ledger->addresses);
	free(ledger->buckets);
	ks_arena_fini(&ledger->arena);
}

struct ks_kmem_tally *ks_kmem_tallies_get(struct ks_kmem_tallies *tallies,
					  const struct ks_kmem_key *key)
{
	size_t size = key->at[1] ? sizeof(*key) : offsetof(struct ks_kmem_key, at[1]);
	uint32_t number = ks_intern(&tallies->keys, key, size);

	if (number == tallies->list.len) {
		KS_VEC_PUSH(&tallies->list, KS_ARENA_NEW(&tallies->arena, struct ks_kmem_tally));
		tallies->list.items[number]->key = *key;
	}
	return tallies->list.items[number];
}

static inline void add_outcome(const struct ks_kmem_allocation *allocation,
			       enum ks_kmem_outcome outcome, struct ks_kmem_amount amount)
{
	ks_kmem_amount_add(&allocation->caller->counts.outcomes[outcome], amount);
	if (allocation->by_address)
		ks_kmem_amount_add(&allocation->by_address->counts.outcomes[outcome], amount);
}

static inline struct ks_kmem_amount whole(const struct ks_kmem_allocation *allocation)
{
	return (struct ks_kmem_amount){ 1, allocation->requested, allocation->allocated };
}

/* Returns the link to the object at @address, or the NULL that ends its bucket's chain. */
static inline struct ks_kmem_object **link_to(const struct ks_kmem_ledger *ledger, uint64_t address)
{
	struct ks_kmem_object **link =
		&ledger->buckets[ks_hash_pair(address, 0) & (ledger->bucket_count - 1)];

	while (*link && (*link)->address != address)
		link = &(*link)->next;
	return link;
}

static KS_NOINLINE void grow_buckets(struct ks_kmem_ledger *ledger)
{
	KS_AUTO_FREE struct ks_kmem_object **old = ledger->buckets;
	size_t old_count = ledger->bucket_count;

	ledger->bucket_count = KS_MAX(2 * old_count, MIN_BUCKETS);
	ledger->buckets = ks_calloc(ledger->bucket_count, sizeof(struct ks_kmem_object *));
	for (size_t i = 0; i < old_count; i++) {
		for (struct ks_kmem_object *object = old[i], *next; object; object = next) {
			next = KS_TAKE(object->next);
			*link_to(ledger, object->address) = object;
		}
	}
}

void ks_kmem_ledger_allocate(struct ks_kmem_ledger *ledger, uint64_t address,
			     const struct ks_kmem_allocation *allocation)
{
	if (KS_UNLIKELY(2 * ledger->live_count >= ledger->bucket_count))
		grow_buckets(ledger);

	struct ks_kmem_object **link = link_to(ledger, address), *object = *link;

	if (object) {
		/* Bulk frees, which kfree_rcu() and the network stack use, fire no tracepoint. */
		add_outcome(&object->allocation, KS_KMEM_FREED_UNSEEN, whole(&object->allocation));
	} else {
		object = ledger->spare ?: KS_ARENA_NEW(&ledger->arena, struct ks_kmem_object);
		ledger->spare = KS_TAKE(object->next);
		object->address = address;
		*link = object;
		ledger->live_count++;
	}
	object->allocation = *allocation;
	add_outcome(allocation, KS_KMEM_REQUESTED, whole(allocation));
	if (allocation->by_address)
		allocation->by_address->last_caller = allocation->caller;
}

void ks_kmem_ledger_fail(const struct ks_kmem_allocation *allocation)
{
	add_outcome(allocation, KS_KMEM_REQUESTED, whole(allocation));
	add_outcome(allocation, KS_KMEM_FAILED, whole(allocation));
}

bool ks_kmem_ledger_release(struct ks_kmem_ledger *ledger, uint64_t address, uint64_t size,
			    int32_t cpu)
{
	if (!ledger->live_count)
		return false;

	struct ks_kmem_object **link = link_to(ledger, address), *object = *link;

	if (!object)
		return false;

	const struct ks_kmem_allocation *allocation = &object->allocation;
	struct ks_kmem_amount freed = whole(allocation);

	/* The block was split, and its other pages are freed under PFNs that match nothing. */
	if (KS_UNLIKELY(size < freed.allocated)) {
		freed.requested = freed.allocated = size;
		add_outcome(allocation, KS_KMEM_FREED_UNSEEN,
			    ks_kmem_amount_less(whole(allocation), freed));
	}
	add_outcome(allocation, KS_KMEM_FREED, freed);
	allocation->caller->counts.pingpong += cpu != allocation->cpu;
	if (allocation->by_address)
		allocation->by_address->counts.pingpong += cpu != allocation->cpu;
	*link = object->next;
	object->next = ledger->spare;
	ledger->spare = object;
	ledger->live_count--;
	return true;
}

void ks_kmem_counts_add(struct ks_kmem_counts *sum, const struct ks_kmem_counts *more)
{
	for (size_t outcome = 0; outcome < KS_KMEM_OUTCOMES; outcome++)
		ks_kmem_amount_add(&sum->outcomes[outcome], more->outcomes[outcome]);
	sum->pingpong += more->pingpong;
	sum->cross_node += more->cross_node;
	sum->unknown_node += more->unknown_node;
}

struct ks_kmem_amount ks_kmem_counts_live(const struct ks_kmem_counts *counts)
{
	struct ks_kmem_amount live = counts->outcomes[KS_KMEM_REQUESTED];

	for (size_t outcome = KS_KMEM_FAILED; outcome <= KS_KMEM_FREED_UNSEEN; outcome++)
		live = ks_kmem_amount_less(live, counts->outcomes[outcome]);
	return live;
}
