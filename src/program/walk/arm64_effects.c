/* arm64_effects.c - the instructions with which compilers make and undo a frame on arm64. */
#include "program/walk/effects.h"

enum { FP = 29, LR, SP };

/* Returns the signed number in @count bits of @word, from bit @low up. */
static int32_t field(uint32_t word, unsigned int low, unsigned int count)
{
	return (int32_t)(word << (32 - low - count)) >> (32 - count);
}

static enum ks_frame_register tracked(uint32_t number)
{
	return number == FP   ? KS_FRAME_POINTER
	       : number == LR ? KS_LINK_REGISTER
			      : KS_NO_FRAME_REGISTER;
}

static void find_flow(uint32_t word, struct ks_effects *out)
{
	out->flow = KS_FLOW_GOES_ON;
	if ((word & 0x7c000000) == 0x14000000) {
		out->flow = word >> 31 ? KS_FLOW_CALLS : KS_FLOW_JUMPS;
		out->distance = 4 * (int64_t)field(word, 0, 26);
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7c000000) == 0x34000000) {
		/* These are b.cond, cbz and cbnz; and tbz and tbnz, which reach less far. */
		out->flow = KS_FLOW_BRANCHES;
		out->distance =
			4 * (int64_t)field(word, 5, (word & 0x7e000000) == 0x36000000 ? 14 : 19);
	} else if ((word & 0xfe9f0000) == 0xd61f0000) {
		static const enum ks_flow flows[] = { KS_FLOW_JUMPS_ANYWHERE, KS_FLOW_CALLS,
						      KS_FLOW_RETURNS, KS_FLOW_STOPS };
		uint32_t target = word >> 5 & 31;

		out->flow = flows[word >> 21 & 3];
		/* Only tail calls and the PLT jump through x16 and x17. */
		if (out->flow == KS_FLOW_JUMPS_ANYWHERE && (target == 16 || target == 17))
			out->flow = KS_FLOW_RETURNS;
	} else if (!(word >> 16) || (word & 0xffe0001f) == 0xd4200000) {
		out->flow = KS_FLOW_STOPS; /* udf or brk */
	}
}

/* @word is a load or a store at sp. @indexing is 1 for after, 3 for before, and else none. */
static void set_access(uint32_t word, int32_t offset, uint32_t indexing, bool is_general,
		       struct ks_effects *out)
{
	*(indexing == 1 ? &out->sp_after : indexing == 3 ? &out->sp_before : &out->offset) = offset;
	out->stores = !(word >> 22 & 1);
	if (is_general)
		out->accessed[0] = tracked(word & 31);
}

static void find_access(uint32_t word, struct ks_effects *out)
{
	bool is_vector = word >> 26 & 1;
	uint32_t size = word >> 30;

	if ((word & 0x3a000000) == 0x28000000) {
		bool is_general = !is_vector && size == 2;

		set_access(word, field(word, 15, 7) * (4 << (is_vector ? size : size / 2)),
			   word >> 23 & 3, is_general, out);
		out->accessed[1] = is_general ? tracked(word >> 10 & 31) : KS_NO_FRAME_REGISTER;
	} else if ((word & 0x3b200000) == 0x38000000) {
		set_access(word, field(word, 12, 9), word >> 10 & 3, !is_vector && size == 3, out);
	} else if ((word & 0xff800000) == 0xf9000000) {
		set_access(word, 8 * (int32_t)(word >> 10 & 0xfff), 0, true, out);
	}
}

struct ks_effects ks_arm64_effects(struct ks_span code)
{
	if (code.len < 4)
		return (struct ks_effects){ 0 };

	uint32_t word = (uint32_t)ks_little_uint(code.data, 4), to = word & 31,
		 from = word >> 5 & 31;
	/* These are nop, "bti c" and paciasp. */
	struct ks_effects effects = { 4, .is_padding = word == 0xd503201f || word == 0xd503245f ||
						       word == 0xd503233f };

	find_flow(word, &effects);
	if ((word & 0xbf800000) == 0x91000000) {
		/* This adds or subtracts a constant. */
		int32_t number = (int32_t)((word >> 10 & 0xfff) << (word >> 22 & 1) * 12) *
				 (word >> 30 & 1 ? -1 : 1);

		if (to == SP) {
			effects.sp = from == SP	  ? KS_SP_STAYS
				     : from == FP ? KS_SP_FROM_FP
						  : KS_SP_LOST;
			effects.sp_before = number;
		} else if (to == FP && from == SP) {
			effects.sets_fp = true;
			effects.offset = number;
		}
	} else if (to == SP &&
		   ((word & 0xbfe00000) == 0x8b200000 || (word & 0xff800000) == 0x92000000 ||
		    (word & 0xffa0f800) == 0x04205000)) {
		/* These add a register, mask sp, or add a multiple of the vector length. */
		effects.sp = KS_SP_LOST;
	} else if (from == SP) {
		find_access(word, &effects);
	}
	return effects;
}
