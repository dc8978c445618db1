/* x86_pointers.h - unwinds an x86-64 kernel that has no ORC tables. */
#pragma once
#include "guest/unwind/frames.h"
#include "guest/unwind/solver.h"

/*
 * Steps by the frame pointer where the function has set it, and by the stack pointer where its code
 * shows that it has not. frame->sp may be 0, as at a sample on Intel. Where a step could skip a
 * function, it fails.
 */
enum ks_unwind_step ks_step_by_x86_code(struct ks_solver *solver,
					const struct ks_snapshot *snapshot,
					struct ks_guest_frame *frame);
