/*
 * snapshot.h - a vCPU at the moment of a sample: its registers, its task, and the pieces of its
 * memory that unwinding may need. The guest runs on, so stacks are never read from its RAM later.
 */
#pragma once
#include "guest/user/spaces.h"

#define KS_SNAPSHOT_MAX_PIECES 320

struct ks_snapshot {
	uint64_t ip, sp;
	/* Where the user ip lay, which is @ip or else the one saved on entering the kernel.
	 */
	struct ks_guest_page user_page;
	uint64_t uevent_seqnum; /* each load of a module raises it; 0 if unknown */
	bool lacks_stacks;	/* none were asked for, so there are no pieces */
	bool has_sp;		/* Intel's KVM fetches it only when it needs it */
	bool is_nested; /* @ip is that of a guest which the task runs; nothing else is known */

	/* Without sp, these tell the solver which other stacks may be in use. Each may be 0. */
	uint64_t irq_top_gva;	 /* the end of the interrupt stack */
	uint64_t next_stack_gva; /* the stack of the task that is being switched to */
	uint64_t entry_top_gva;	 /* the end of the CPU's entry stack */
	/* Without sp, this much of the user's stack was copied. Both may be 0. */
	uint64_t window_gva, window_top_gva;

	uint64_t regs[KS_GUEST_REGISTERS];
	struct ks_guest_task task;

	size_t piece_count;
	struct ks_snapshot_piece {
		uint64_t gva;
		struct ks_span bytes; /* borrowed */
	} pieces[KS_SNAPSHOT_MAX_PIECES];
};

/* Returns the bytes from @gva to the end of its piece, or none unless there are @size of them. */
static inline struct ks_span ks_snapshot_bytes(const struct ks_snapshot *snapshot, uint64_t gva,
					       size_t size)
{
	for (size_t i = 0; i < snapshot->piece_count; i++) {
		const struct ks_snapshot_piece *piece = &snapshot->pieces[i];
		uint64_t at = gva - piece->gva;

		if (at < piece->bytes.len && piece->bytes.len - at >= size)
			return (struct ks_span){ piece->bytes.data + at, piece->bytes.len - at };
	}
	return (struct ks_span){ 0 };
}

static inline bool ks_snapshot_word(const struct ks_snapshot *snapshot, uint64_t gva, uint64_t *out)
{
	struct ks_span bytes = ks_snapshot_bytes(snapshot, gva, 8);

	if (bytes.data)
		*out = ks_guest_uint(bytes.data, 8);
	return bytes.data;
}
