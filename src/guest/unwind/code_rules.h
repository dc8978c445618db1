/*
 * code_rules.h - rules from an x86-64 kernel's code, for where its ORC tables are not resident.
 *
 * A kernel reads those tables only to unwind itself, so once the host has swapped them out they
 * may never come back. The code on a running stack does.
 */
#pragma once
#include "guest/unwind/frames.h"
#include "guest/unwind/solver.h"

/* Works out the rule at @gva, which lies in @function. It is unknown unless the code is plain. */
struct ks_orc_rule ks_rule_from_code(struct ks_solver *solver, const struct ks_symbol *function,
				     uint64_t gva);

/* This is ks_guest_code_site(), with a rule from code in place of one that is absent. */
struct ks_guest_site ks_unwind_site(struct ks_solver *solver, uint64_t gva);

/* Steps by that rule. One from code counts only if the caller's call can lead to the function. */
enum ks_unwind_step ks_step_by_rule(struct ks_solver *solver, const struct ks_snapshot *snapshot,
				    struct ks_guest_frame *frame);
