/*
 * slot_table.h - the memory slots of one VM, and whether its RAM is logged. A VMM also logs the
 * writes to a frame buffer, all the time, and that is no migration.
 */
#pragma once
#include "base/vec.h"
#include "capture/bpf/memory_maps.h"
#include "perfdata/chunks/memory_chunks.h"

/* All zeroes is a VM with no slots. */
struct ks_slot_table {
	bool is_partial;       /* it may lack the slots that were set before we began */
	uint64_t logged_bytes; /* 0 unless the RAM is logged */

	/* The rest belongs to slot_table.c. */
	KS_VEC(struct ks_bpf_slot) slots; /* the writable ones, the largest first */
	uint64_t most_bytes;
	bool has_changed;
};

void ks_slot_table_fini(struct ks_slot_table *table);

/* Returns what @event means for the logging of the RAM, which is 0 if it means nothing. */
enum ks_dirty_log_action ks_slot_table_apply(struct ks_slot_table *table,
					     const struct ks_bpf_slot_event *event);

/* Fills @ram with the largest slots, and returns true, if they have changed since the last call. */
bool ks_slot_table_take_ram(struct ks_slot_table *table, struct ks_bpf_ram *ram);
