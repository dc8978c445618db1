/*
 * The merge is a loser tree. A key is a run's next time, with the run's index in the low bits. One
 * comparison then settles ties too, and the way up the tree has no branch to mispredict.
 */
#include "perfdata/read/order.h"

/* The key of a run that has nothing more for this merge. */
#define EXHAUSTED UINT64_MAX

/* A merge has to take this many records for each run that is held, to be worth setting up. */
#define MIN_RECORDS_PER_RUN 8

struct ks_merge_run {
	const struct ks_entry *next, *end;
	struct ks_block *block;

	/* These are set only if it takes part in the present merge. */
	size_t leaf;
	uint64_t second_key; /* of the entry after @next, so that a replay waits for no entry */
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
					      .block = block };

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

/* Returns the key of the entry that comes @skip after the next one of @run. */
static uint64_t key_of(struct ks_merge_keys keys, const struct ks_merge_run *run, ptrdiff_t skip,
		       size_t index)
{
	if (KS_UNLIKELY(run->end - run->next <= skip || run->next[skip].time_ns > keys.last_ns))
		return EXHAUSTED;
	return (run->next[skip].time_ns - keys.first_ns) << keys.index_bits | index;
}

/* A merge ends with the first long run to end. Later rounds' runs then stay out of its tree. */
static uint64_t end_of_merge(const struct ks_order *order)
{
	uint64_t end_ns = order->safe_ns;

	KS_VEC_FOR_EACH(run, &order->runs)
		if ((size_t)(run->end - run->next) >= MIN_RECORDS_PER_RUN * order->runs.len)
			end_ns = KS_MIN(end_ns, run->end[-1].time_ns);
	return end_ns;
}

/* Limits a merge to the time span that fits in a key, usually days. False if nothing is due. */
static bool choose_keys(struct ks_order *order)
{
	struct ks_merge_keys *keys = &order->keys;

	keys->first_ns = UINT64_MAX;
	KS_VEC_FOR_EACH(run, &order->runs)
		keys->first_ns = KS_MIN(keys->first_ns, run->next->time_ns);
	if (!order->runs.len || keys->first_ns > order->safe_ns)
		return false;
	keys->index_bits = 64 - (unsigned int)__builtin_clzll(order->runs.len);
	keys->last_ns = keys->first_ns + KS_MIN(end_of_merge(order) - keys->first_ns,
						UINT64_MAX >> keys->index_bits);
	return true;
}

/*
 * Node n has the children 2n and 2n + 1. The runs that have something due are the leaves. Node 0
 * holds the winner.
 */
static bool start_merge(struct ks_order *order)
{
	size_t count = 0;

	if (!choose_keys(order))
		return false;
	KS_VEC_FOR_EACH(run, &order->runs)
		count += run->next->time_ns <= order->keys.last_ns;
	KS_VEC_RESERVE(&order->tree, 3 * count);

	uint64_t *losers = order->tree.items, *winners = losers + count;

	for (size_t i = 0, leaf = count; i < order->runs.len; i++) {
		struct ks_merge_run *run = &order->runs.items[i];

		if (run->next->time_ns <= order->keys.last_ns) {
			run->leaf = leaf++;
			run->second_key = key_of(order->keys, run, 1, i);
			winners[run->leaf] = key_of(order->keys, run, 0, i);
		}
	}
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
			block->next = order->finished_blocks;
			order->finished_blocks = block;
		}
	}
	order->runs.len = kept;
	order->merging = false;
}

/* Plays @key up from @leaf, and returns the new winner. */
static uint64_t replay(uint64_t *losers, size_t leaf, uint64_t key)
{
	for (size_t node = leaf / 2; node; node /= 2) {
		uint64_t other = losers[node];

		losers[node] = KS_MAX(other, key);
		key = KS_MIN(other, key);
	}
	return key;
}

/* Returns the second smallest key, which is the best that the winner at @leaf has beaten. */
static uint64_t runner_up(const uint64_t *losers, size_t leaf)
{
	uint64_t best = EXHAUSTED;

	for (size_t node = leaf / 2; node; node /= 2)
		best = KS_MIN(best, losers[node]);
	return best;
}

static struct ks_pick take(const struct ks_block *block, const struct ks_entry *entry)
{
	/* Another core wrote the entries, and the hardware cannot prefetch hundreds of runs. */
	__builtin_prefetch((const uint8_t *)entry + 128);
	return ks_pick_of(block, entry);
}

/* Takes up to @room entries of the run at @index while their keys are below @rival. One must be. */
static size_t take_burst(struct ks_merge_keys keys, struct ks_merge_run *run, size_t index,
			 uint64_t rival, struct ks_pick *picks, size_t room)
{
	const uint64_t last_ns = keys.first_ns + KS_MIN((rival - index - 1) >> keys.index_bits,
							keys.last_ns - keys.first_ns);
	const struct ks_block *block = run->block;
	const struct ks_entry *entries = run->next;
	size_t count = 0;

	room = KS_MIN(room, (size_t)(run->end - entries));
	for (; count < room && entries[count].time_ns <= last_ns; count++)
		picks[count] = take(block, &entries[count]);
	run->next += count;
	return count;
}

static size_t merge(struct ks_order *order, struct ks_pick *picks, size_t room)
{
	const struct ks_merge_keys keys = order->keys;
	const uint64_t index_mask = (UINT64_C(1) << keys.index_bits) - 1;
	struct ks_merge_run *runs = order->runs.items;
	uint64_t *losers = order->tree.items, winner = losers[0];
	size_t picked = 0;

	while (picked < room && winner != EXHAUSTED) {
		size_t index = winner & index_mask, leaf = runs[index].leaf;
		struct ks_merge_run *run = &runs[index];

		picks[picked++] = take(run->block, run->next++);
		winner = replay(losers, leaf, run->second_key);
		run->second_key = key_of(keys, run, 1, index);
		if ((winner & index_mask) != index)
			continue;

		/* A busy CPU's events come in bursts, which need no replay. */
		picked += take_burst(keys, run, index, runner_up(losers, leaf), picks + picked,
				     room - picked);
		run->second_key = key_of(keys, run, 1, index);
		winner = replay(losers, leaf, key_of(keys, run, 0, index));
	}
	losers[0] = winner;
	return picked;
}

size_t ks_order_pick(struct ks_order *order, struct ks_pick *picks, size_t room)
{
	while (order->merging || (order->merging = start_merge(order))) {
		size_t picked = merge(order, picks, room);

		if (picked) {
			order->released_ns =
				KS_MAX(order->released_ns, picks[picked - 1].entry->time_ns);
			return picked;
		}
		end_merge(order);
	}
	return 0;
}

struct ks_block *ks_order_take_finished(struct ks_order *order)
{
	struct ks_block *block = order->finished_blocks;

	if (block)
		order->finished_blocks = block->next;
	return block;
}
