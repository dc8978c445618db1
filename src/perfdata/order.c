/*
 * The merge is a tree of losers. A key is a run's next time, with the run's number below it: one
 * comparison then settles ties too, and the way up the tree has no branch to mispredict.
 */
#include "perfdata/order.h"

typedef unsigned __int128 merge_key;

struct ks_merge_run {
	const struct ks_entry *next, *end;
	struct ks_block *block;
};

void ks_order_fini(struct ks_order *order)
{
	free(order->runs.items);
	free(order->tree.items);
}

/* Releasing up to this time frees at least one block. */
static uint64_t end_of_oldest_block(const struct ks_order *order)
{
	uint64_t oldest_ns = UINT64_MAX;

	KS_VEC_FOR_EACH(run, &order->runs)
		oldest_ns = KS_MIN(oldest_ns, run->block->max_time_ns);
	return oldest_ns;
}

static void count_late(struct ks_order *order, const struct ks_merge_run *run)
{
	for (const struct ks_entry *entry = run->next;
	     entry < run->end && entry->time_ns < order->released_ns; entry++)
		order->late += entry->time_ns && entry->attr != KS_ENTRY_NO_ATTR;
}

void ks_order_add(struct ks_order *order, struct ks_block *block)
{
	uint32_t start = 0;

	KS_VEC_FOR_EACH(run, &block->runs) {
		struct ks_merge_run merge = { block->entries + start, block->entries + run->end,
					      block };

		count_late(order, &merge);
		KS_VEC_PUSH(&order->runs, merge);
		start = run->end;
		order->newest_ns = KS_MAX(order->newest_ns, run->max_time_ns);
		if (run->ends_round) {
			order->safe_ns = order->newest_of_last_round_ns;
			order->newest_of_last_round_ns = order->newest_ns;
		}
	}
	block->live_runs = block->runs.len;
	order->held += block->len;
	if (order->held > order->window) {
		uint64_t oldest_ns = end_of_oldest_block(order);

		order->safe_ns = KS_MAX(order->safe_ns, oldest_ns);
	}
}

void ks_order_flush(struct ks_order *order)
{
	order->safe_ns = order->newest_ns;
}

static merge_key key_of(const struct ks_merge_run *runs, size_t index)
{
	const struct ks_merge_run *run = &runs[index];

	return (merge_key)(run->next < run->end ? run->next->time_ns : UINT64_MAX) << 64 | index;
}

/* Node n has the children 2n and 2n + 1. The runs are the leaves. Node 0 holds the winner. */
static bool start_merge(struct ks_order *order)
{
	size_t count = order->runs.len;
	bool any_ready = false;

	KS_VEC_FOR_EACH(run, &order->runs)
		any_ready |= run->next->time_ns <= order->safe_ns;
	if (!any_ready)
		return false;

	KS_VEC_RESERVE(&order->tree, 3 * count);

	merge_key *losers = order->tree.items, *winners = losers + count;

	for (size_t i = 0; i < count; i++)
		winners[count + i] = key_of(order->runs.items, i);
	for (size_t node = count - 1; node > 0; node--) {
		winners[node] = KS_MIN(winners[2 * node], winners[2 * node + 1]);
		losers[node] = KS_MAX(winners[2 * node], winners[2 * node + 1]);
	}
	losers[0] = winners[1];
	return true;
}

static void end_merge(struct ks_order *order)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(run, &order->runs) {
		struct ks_block *block = run->block;

		if (run->next < run->end) {
			order->runs.items[kept++] = *run;
		} else if (!--block->live_runs) {
			order->held -= block->len;
			block->next = order->spent;
			order->spent = block;
		}
	}
	order->runs.len = kept;
	order->merging = false;
}

/* Plays @key up from its run's leaf, and returns the new winner. */
static merge_key replay(merge_key *losers, size_t count, merge_key key)
{
	for (size_t node = (count + (size_t)key) / 2; node; node /= 2) {
		merge_key other = losers[node];

		losers[node] = KS_MAX(other, key);
		key = KS_MIN(other, key);
	}
	return key;
}

/* The best key that @winner has beaten, which is the second best of all. */
static merge_key runner_up(const merge_key *losers, size_t count, merge_key winner)
{
	merge_key best = ~(merge_key)0;

	for (size_t node = (count + (size_t)winner) / 2; node; node /= 2)
		best = KS_MIN(best, losers[node]);
	return best;
}

static struct ks_pick take(struct ks_merge_run *run)
{
	const uint8_t *record = run->block->data + run->next->offset;

	/* Another core wrote it, and it is decoded only after a batch of picks. */
	__builtin_prefetch(record);
	__builtin_prefetch(record + 64);
	return (struct ks_pick){ run->next++, run->block };
}

size_t ks_order_pick(struct ks_order *order, struct ks_pick *picks, size_t room)
{
	if (!order->merging && !(order->merging = start_merge(order)))
		return 0;

	struct ks_merge_run *runs = order->runs.items;
	merge_key *losers = order->tree.items, winner = losers[0];
	merge_key limit = (merge_key)order->safe_ns << 64 | UINT64_MAX;
	size_t count = order->runs.len, picked = 0;

	while (picked < room && winner <= limit) {
		size_t index = (size_t)winner;

		picks[picked++] = take(&runs[index]);
		winner = replay(losers, count, key_of(runs, index));
		if ((size_t)winner != index)
			continue;

		/* A busy CPU's events come in bursts, which need no replay. */
		merge_key rival = runner_up(losers, count, winner);

		rival = KS_MIN(rival, limit);
		for (; winner < rival && picked < room; winner = key_of(runs, index))
			picks[picked++] = take(&runs[index]);
		winner = replay(losers, count, winner);
	}
	losers[0] = winner;
	if (picked)
		order->released_ns = KS_MAX(order->released_ns, picks[picked - 1].entry->time_ns);
	else
		end_merge(order);
	return picked;
}

struct ks_block *ks_order_take_spent(struct ks_order *order)
{
	struct ks_block *block = order->spent;

	if (block)
		order->spent = block->next;
	return block;
}
