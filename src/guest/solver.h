/*
 * solver.h - works out a guest kernel's stack pointer where KVM does not have it, as on Intel.
 *
 * Every position near the top of the stack in use is tried: the task's, or that for interrupts. One
 * counts only if the ORC unwind from it ends exactly at the task's entry frame, and each return
 * address follows a call that can lead to the function below. The answer is taken only if all that
 * count give one and the same stack.
 *
 * Each call through a pointer in the true stack could also have led straight to the sampled
 * function. Such positions therefore count only if no call is found that names that function.
 */
#pragma once
#include "base/map.h"
#include "guest/code.h"
#include "guest/snapshot.h"

/* So much of a stack is tried. Few kernel stacks are deeper. */
#define KS_SOLVER_STACK_BYTES 8192

/* All zeroes, with @code set, is a new one. */
struct ks_solver {
	struct ks_guest_code *code;
	/* Of code. Past a limit it solves only what needs no more, until the caller zeroes this. */
	size_t read_bytes;

	uint32_t generation;
	uint32_t steps_left;	   /* for this sample */
	struct ks_map calls;	   /* where each leads, by its return address */
	struct ks_buf switch_text; /* the code of __switch_to, once it is needed */
};

void ks_solver_fini(struct ks_solver *solver);

/* Returns 0 if there is no answer, more than one, or it is too much work to tell. */
uint64_t ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot);
