#include "analysis/kmem/kmem_rows.h"

#define FRAGMENTATION SIZE_MAX

static const struct sort_key {
	const char *name;
	size_t offset; /* of a uint64_t in a row, or FRAGMENTATION */
} sort_keys[] = {
	{ "ptr", offsetof(struct ks_kmem_row, address) },
	{ "page", offsetof(struct ks_kmem_row, address) },
	{ "callsite", offsetof(struct ks_kmem_row, site.address) },
	{ "bytes", offsetof(struct ks_kmem_row, amount.allocated) },
	{ "hit", offsetof(struct ks_kmem_row, amount.hits) },
	{ "pingpong", offsetof(struct ks_kmem_row, pingpong) },
	{ "frag", FRAGMENTATION },
	{ "order", offsetof(struct ks_kmem_row, order) },
	{ "migtype", offsetof(struct ks_kmem_row, migrate_type) },
	{ "gfp", offsetof(struct ks_kmem_row, gfp_flags) },
};

struct row_order {
	const struct sort_key *keys[KS_ARRAY_LEN(sort_keys)];
	size_t count;
};

void ks_kmem_rows_fini(struct ks_kmem_rows *rows)
{
	free(rows->items);
}

static int parse_sort_keys(const char *text, struct row_order *order, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	bool taken[KS_ARRAY_LEN(sort_keys)] = { false };

	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		size_t i = 0;

		while (i < KS_ARRAY_LEN(sort_keys) && strcmp(sort_keys[i].name, name) != 0)
			i++;
		if (i == KS_ARRAY_LEN(sort_keys))
			return ks_fail(err, -EINVAL,
				       "there is no sort key '%s'; try ptr, page, callsite, bytes, "
				       "hit, pingpong, frag, order, migtype or gfp",
				       name);
		if (!taken[i])
			order->keys[order->count++] = &sort_keys[i];
		taken[i] = true;
	}
	return 0;
}

int ks_kmem_sort_keys_check(const char *keys, struct ks_error *err)
{
	return parse_sort_keys(keys, &(struct row_order){ 0 }, err);
}

double ks_kmem_fragmentation_percent(struct ks_kmem_amount amount)
{
	if (!amount.allocated)
		return 0;
	return 100.0 - 100.0 * (double)amount.requested / (double)amount.allocated;
}

static int compare_by(const struct sort_key *key, const struct ks_kmem_row *a,
		      const struct ks_kmem_row *b)
{
	if (key->offset == FRAGMENTATION)
		return KS_COMPARE(ks_kmem_fragmentation_percent(a->amount),
				  ks_kmem_fragmentation_percent(b->amount));
	return KS_COMPARE(ks_load_u64((const uint8_t *)a + key->offset, false),
			  ks_load_u64((const uint8_t *)b + key->offset, false));
}

/* As in perf, every key sorts downwards, and rows that tie go by rising address. */
static int compare_rows(const void *left, const void *right, void *context)
{
	const struct ks_kmem_row *a = left, *b = right;
	const struct row_order *order = context;

	for (size_t i = 0; i < order->count; i++) {
		int sign = compare_by(order->keys[i], b, a);

		if (sign)
			return sign;
	}
	return KS_COMPARE(a->address, b->address) ?:
	       KS_COMPARE(a->site.address, b->site.address) ?:
	       KS_COMPARE(a->order, b->order) ?:
	       KS_COMPARE(a->migrate_type, b->migrate_type) ?:
	       KS_COMPARE(a->gfp_flags, b->gfp_flags) ?:
	       KS_COMPARE(ks_kmem_account_pid(a->account), ks_kmem_account_pid(b->account));
}

static void sort_rows(struct ks_kmem_rows *rows, const struct ks_kmem_options *options,
		      enum ks_allocator allocator, enum ks_kmem_view view)
{
	const char *usual = allocator == KS_SLAB && !options->live ? "frag,hit,bytes" : "bytes,hit";
	struct row_order order = { 0 };

	if (rows->len &&
	    !parse_sort_keys(options->sort_keys[allocator][view] ?: usual, &order, NULL))
		qsort_r(rows->items, rows->len, sizeof(*rows->items), compare_rows, &order);
}

struct ks_kmem_amount ks_kmem_shown_amount(const struct ks_kmem_stats *stats,
					   enum ks_allocator allocator,
					   const struct ks_kmem_counts *counts)
{
	if (stats->options.live)
		return ks_kmem_counts_live(counts);
	/* perf's tables include failed slab requests, but not failed page requests. */
	if (allocator == KS_SLAB)
		return counts->outcomes[KS_KMEM_REQUESTED];
	return ks_kmem_amount_less(counts->outcomes[KS_KMEM_REQUESTED],
				   counts->outcomes[KS_KMEM_FAILED]);
}

/* Tallies share a row if they differ only in their wrappers, or in owners with one account. */
static struct ks_kmem_row *row_of(struct ks_kmem_rows *rows, struct ks_interner *keys,
				  struct ks_kmem_stats *stats, const struct ks_kmem_tally *tally)
{
	const struct ks_kmem_tally *caller = tally->last_caller ?: tally;
	struct ks_kmem_site site = ks_kmem_site_of(stats->owners.machines, &caller->key);
	struct ks_kmem_key key = tally->key;

	key.owner = stats->options.by_vm ? key.owner->account : NULL;
	if (!tally->last_caller)
		key.at[0] = site.address;
	/* A module load starts a new row only if the site then lies in another function. */
	key.modules_ns = tally->last_caller ? 0 : (uintptr_t)site.symbol;

	uint32_t number = ks_intern(keys, &key, offsetof(struct ks_kmem_key, at[1]));

	if (number == rows->len)
		KS_VEC_PUSH(rows, (struct ks_kmem_row){
					  .account = key.owner,
					  .site = site,
					  .address = tally->last_caller ? key.at[0] : 0,
					  .gfp_flags = key.gfp_flags,
					  .order = key.order,
					  .migrate_type = key.migrate_type,
				  });
	return &rows->items[number];
}

void ks_kmem_rows_make(struct ks_kmem_rows *rows, struct ks_kmem_stats *stats,
		       enum ks_allocator allocator, enum ks_kmem_view view)
{
	const struct ks_kmem_ledger *ledger = &stats->ledgers[allocator];
	const struct ks_kmem_tallies *tallies =
		view == KS_KMEM_CALLERS ? &ledger->callers : &ledger->addresses;
	KS_SCOPED(ks_interner) keys = { 0 };

	KS_VEC_FOR_EACH(item, &tallies->list) {
		const struct ks_kmem_tally *tally = *item;
		struct ks_kmem_amount amount =
			ks_kmem_shown_amount(stats, allocator, &tally->counts);

		if (!amount.hits || !tally->key.owner->selected)
			continue;

		struct ks_kmem_row *row = row_of(rows, &keys, stats, tally);

		ks_kmem_amount_add(&row->amount, amount);
		row->pingpong += tally->counts.pingpong;
	}
	sort_rows(rows, &stats->options, allocator, view);
}
