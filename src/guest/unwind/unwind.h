/* unwind.h - a guest's call stack, from a snapshot. No frame is guessed by scanning a stack. */
#pragma once
#include "guest/unwind/frames.h"
#include "guest/unwind/solver.h"
#include "program/unwinder.h"

/* The first is perf's usual limit. Interpreters and parsers recurse deeper than kernels. */
#define KS_GUEST_MAX_FRAMES 127
#define KS_GUEST_MAX_USER_FRAMES 255

/* Leaf first: the kernel's frames, then those of user space. */
struct ks_guest_stack {
	uint64_t ips[KS_GUEST_MAX_FRAMES + KS_GUEST_MAX_USER_FRAMES];
	size_t count, kernel_count;
	bool is_whole; /* the kernel's part, if any, goes back to where the kernel was entered */

	bool has_user_frame;
	struct ks_guest_frame user_frame; /* where user space was sampled, or entered the kernel */
	struct ks_guest_region_match mappings[KS_GUEST_MAX_USER_FRAMES]; /* of each user frame */
	uint64_t user_sps[KS_GUEST_MAX_USER_FRAMES]; /* likewise; 0 if unknown */
	bool reaches_outermost; /* the last frame is where the thread began, in the kernel or
				   outside */
};

/* Begins a stack with the kernel's frames, of which a sample in user space has none. */
void ks_unwind_kernel(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		      struct ks_guest_stack *stack);

/* Continues the stack from its user frame, if it has one. The mappings belong to @spaces. */
void ks_unwind_user(struct ks_unwinder *unwinder, const struct ks_guest_kernel *kernel,
		    struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot,
		    struct ks_guest_stack *stack);

/* These put a frame and a mapping in the terms of the unwinder. The second is false for no code. */
struct ks_registers ks_user_registers(const struct ks_guest_arch *arch,
				      const struct ks_snapshot *snapshot,
				      const struct ks_guest_frame *frame);
bool ks_code_place_of(struct ks_guest_region_match match, uint64_t gva, struct ks_code_place *out);
