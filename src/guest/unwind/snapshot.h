/*
 * snapshot.h - a vCPU at the moment of a sample: its registers, its task, and the pieces of its
 * memory that unwinding may need. The guest runs on, so stacks are never read from its RAM later.
 */
#pragma once
#include "guest/kernel/tasks.h"

#define KS_SNAPSHOT_REGISTERS 31
#define KS_SNAPSHOT_MAX_PIECES 320

struct ks_snapshot {
	uint64_t ip, sp;
	/* Where the user ip, which is @ip or else the one saved on entry, lay in RAM; or 0. */
	uint64_t ip_gpa;
	uint64_t uevent_seqnum; /* each load of a module raises it; 0 if unknown */
	bool lacks_stacks;	/* none were asked for, so there are no pieces */
	bool has_sp;		/* Intel's KVM fetches it only when it needs it */
	bool is_nested; /* @ip is that of a guest which the task runs; nothing else is known */
	uint64_t irq_top_gva;	 /* without sp: the end of the interrupt stack, if that is in use */
	uint64_t next_stack_gva; /* without sp: that of the task which is being switched to */
	uint64_t entry_top_gva;	 /* without sp: the end of the entry stack of the CPU */
	uint64_t regs[KS_SNAPSHOT_REGISTERS];
	struct ks_guest_task task;

	size_t piece_count;
	struct ks_snapshot_piece {
		uint64_t gva;
		struct ks_span bytes; /* borrowed */
	} pieces[KS_SNAPSHOT_MAX_PIECES];
};

/* The bytes from @gva to the end of a piece that has at least @size of them; or none. */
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
