/* user_sp.h - shows a guest's process to the solver of program/, where KVM has no stack pointer. */
#pragma once
#include "guest/unwind/unwind.h"

/* It serves one boot of one guest. */
struct ks_user_sp_solver;

/* @kernel must outlive the result. */
struct ks_user_sp_solver *ks_user_sp_solver_new(struct ks_guest_kernel *kernel);
void ks_user_sp_solver_free(struct ks_user_sp_solver *solver);

/* Whether this is a sample in user space whose stack was copied without its pointer. */
static inline bool ks_lacks_user_sp(const struct ks_snapshot *snapshot)
{
	return !snapshot->has_sp && snapshot->window_top_gva && !ks_is_kernel_gva(snapshot->ip);
}

/* Returns the stack pointer of such a sample, or 0, as ks_sp_solve() does. */
uint64_t ks_solve_user_sp(struct ks_user_sp_solver *solver, struct ks_unwinder *unwinder,
			  struct ks_guest_spaces *spaces, const struct ks_snapshot *snapshot);
