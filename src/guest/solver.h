/*
 * solver.h - works out a guest kernel's stack pointer where KVM does not have it, as on Intel.
 *
 * Every position on the task's stack is tried. One counts only if the ORC unwind from it ends
 * exactly at the task's entry frame, and each return address follows a call that leads to the
 * function below. The answer is taken only if all positions that count give one and the same stack.
 */
#pragma once
#include "base/map.h"
#include "guest/code.h"
#include "guest/snapshot.h"

/* All zeroes, with @code set, is a new one. */
struct ks_solver {
	struct ks_guest_code *code;
	uint32_t generation;
	struct ks_map verdicts; /* on a return address and a function */
};

void ks_solver_fini(struct ks_solver *solver);

/* Returns 0 if there is no answer, or more than one. */
uint64_t ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot);
