/*
 * order.h - puts records in time order by merging the sorted runs of the blocks that it holds.
 * Equal times keep the file's order. Records are never copied. Private to read/.
 *
 * A recorder empties every CPU's buffer in turn, then writes FINISHED_ROUND. So once a round has
 * ended, nothing older than the newest record of the round before it can still come.
 */
#pragma once
#include "perfdata/read/block.h"

/* A record that the merge has chosen, with its index entry and its block. */
struct ks_pick {
	const struct ks_entry *entry;
	const struct ks_block *block;
	const uint8_t *record;
};

static inline struct ks_pick ks_pick_of(const struct ks_block *block, const struct ks_entry *entry)
{
	return (struct ks_pick){ entry, block, block->data + entry->offset };
}

/* All zeroes, with @window set, is an empty one. */
struct ks_order {
	/* When more bytes than this are held, the oldest are released before their round ends. */
	size_t window;
	size_t held;
	uint64_t newest_ns, newest_of_last_round_ns;
	uint64_t safe_ns; /* records up to this time may be released */
	uint64_t released_ns;
	uint64_t late; /* records that came after newer ones had been released */

	KS_VEC(struct ks_merge_run) runs; /* in the file's order */
	struct ks_merge_keys {
		uint64_t first_ns, last_ns;
		unsigned int index_bits;
	} keys;
	KS_VEC(uint64_t) tree;
	bool merging;
	struct ks_block *finished_blocks;
};

void ks_order_fini(struct ks_order *order);

/* Call these two only after ks_order_pick() has returned 0, or before its first call. */
void ks_order_add(struct ks_order *order, struct ks_block *block);
/* Releases all that is held. Call it when no more blocks will be added. */
void ks_order_flush(struct ks_order *order);

/* Returns how many records it put in @picks; 0 if more must be added first. */
size_t ks_order_pick(struct ks_order *order, struct ks_pick *picks, size_t room);

/* Returns a block whose records have all been picked, or NULL. */
struct ks_block *ks_order_take_finished(struct ks_order *order);
