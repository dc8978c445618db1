/*
 * solver.h - works out a guest kernel's stack pointer where KVM does not have it, as on Intel.
 *
 * Every position near the top of each stack that may be in use is tried. One is a candidate only if
 * the ORC unwind from it ends exactly at an entry frame, and each return address follows a call
 * that can lead to the function below.
 *
 * There may be several. Each call through a pointer in the true stack could also have led straight
 * to the sampled function, and functions that have returned leave their frames behind. Candidates
 * are therefore ranked by the evidence for their first link. If the best disagree, there is no
 * answer.
 */
#pragma once
#include "guest/unwind/calls.h"
#include "guest/unwind/shapes.h"
#include "guest/unwind/snapshot.h"

/* This much of a stack is tried. Few kernel stacks are deeper. */
#define KS_SOLVER_STACK_BYTES 8192
#define KS_SOLVER_ENTRY_STACK_BYTES 256

/* To make one, set @code and zero the rest. */
struct ks_solver {
	struct ks_guest_code *code;
	/* The bytes of code that were read. Past a limit no more are, until the caller zeroes this.
	 */
	size_t read_bytes;

	bool lacked_rules; /* the latest unwind came to code whose ORC rules are absent */

	uint32_t steps_left; /* for this sample */
	struct ks_calls calls;
	struct ks_frame_shapes shapes; /* where there is no ORC */
	struct ks_map proven; /* the pairs of a call and a callee that earlier stacks have shown */
};

void ks_solver_fini(struct ks_solver *solver);

struct ks_solution {
	uint64_t sp; /* 0 if there is no answer, several, or it is too much work to tell */
	bool lacks_user_frame; /* the kernel's frames are certain, but the user's ip is not */
};

struct ks_solution ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot);
