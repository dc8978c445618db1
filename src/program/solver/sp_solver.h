/*
 * sp_solver.h - works out the stack pointer of an x86-64 thread from its other registers and a
 * copy of its stack, for KVM on Intel, which does not have it.
 *
 * Every return address in the copy is tried as that of the sampled function. It is a candidate only
 * if the unwind from there ends at the outermost frame, and each return address follows a call that
 * can lead to the function below.
 *
 * There are often several. Each call through a pointer in the true stack could also have led
 * straight to the sampled function, and functions that have returned leave their frames behind.
 * Candidates are therefore weighed by evidence. Unless one is far ahead, there is no answer.
 */
#pragma once
#include "program/unwinder.h"

#define KS_SP_WINDOW_BYTES 65536

struct ks_sp_problem {
	/* Its find_code() is asked about many words that are no addresses. */
	const struct ks_process_view *process;
	uint64_t process_key; /* differs between address spaces */
	/* Reads a slot of a GOT, which is in no copy. It gets the context of @process. */
	bool (*read_slot)(void *context, uint64_t address, uint64_t *out);

	struct ks_registers registers;
	uint64_t low, high; /* the copy of the stack, of which the top KS_SP_WINDOW_BYTES count */
};

/* It learns from the stacks that it solves, so each guest needs its own. */
struct ks_sp_solver;

struct ks_sp_solver *ks_sp_solver_new(void);
void ks_sp_solver_free(struct ks_sp_solver *solver);
KS_DEFINE_AUTO(ks_sp_solver)

/*
 * Returns a stack pointer from which ks_unwind() finds the stack. Returns 0 if there is no answer,
 * several, or it is too much work to tell; and if the first step of an unwind needs none.
 */
uint64_t ks_sp_solve(struct ks_sp_solver *solver, struct ks_unwinder *unwinder,
		     const struct ks_sp_problem *problem);
