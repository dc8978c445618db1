/* unwind.h - a guest's call stack, from a snapshot. No frame is guessed by scanning a stack. */
#pragma once
#include "guest/unwind/solver.h"

/* For the kernel's part, and again for that of user space. It is perf's usual limit. */
#define KS_GUEST_MAX_FRAMES 127

/* Leaf first: the kernel's frames, then those of user space. */
struct ks_guest_stack {
	uint64_t ips[2 * KS_GUEST_MAX_FRAMES];
	size_t count, kernel_count;
	bool is_whole; /* the kernel's part, if any, goes back to where the kernel was entered */
};

/* It always has the snapshot's own address. */
void ks_guest_unwind(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		     struct ks_guest_stack *stack);
