/*
 * shapes.h - how far an x86-64 function has built its frame at one instruction, as its code tells.
 *
 * A kernel with frame pointers has code without a frame too: prologues, epilogues, early returns,
 * small functions, thunks and most of its assembly. There the frame pointer is still the caller's.
 */
#pragma once
#include "guest/kernel/code.h"

#define KS_NO_DEPTH (-1)

/* A depth is a distance below the function's return address. */
struct ks_frame_shape {
	bool is_known;	/* a path from the function's start leads to the instruction */
	bool has_frame; /* the frame pointer is the function's own */
	int16_t sp_depth, saved_fp_depth; /* either may be KS_NO_DEPTH */
};

/* The rule for a frame of that shape which ends @size bytes above the stack pointer. */
struct ks_orc_rule ks_rule_of_shape(struct ks_frame_shape shape, enum ks_orc_kind kind, int size);

/* A cache of shapes. All zeroes is an empty one. */
struct ks_frame_shapes {
	struct ks_cached_shape *slots;
	uint32_t generation; /* of the code that they were read from */
};

void ks_frame_shapes_fini(struct ks_frame_shapes *shapes);

/*
 * Returns the shape before the instruction that holds @gva runs. The work is added to *@read_bytes,
 * and once that is past a limit, new shapes are unknown.
 */
struct ks_frame_shape ks_frame_shape_at(struct ks_frame_shapes *shapes, struct ks_guest_code *code,
					uint64_t gva, size_t *read_bytes);
