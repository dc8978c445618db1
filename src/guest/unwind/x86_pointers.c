#include "guest/unwind/x86_pointers.h"

#include "base/text.h"

/* Few functions have a larger frame, and the kernel's build warns of those. */
#define MAX_FRAME_BYTES 2048
#define KERNEL_CS 0x10
#define USER_CS 0x33

struct step {
	struct ks_solver *solver;
	const struct ks_snapshot *snapshot;
	const struct ks_symbol *function;
	struct ks_frame_shape shape;
};

static struct ks_frame_shape shape_at(struct ks_solver *solver, uint64_t gva)
{
	return ks_frame_shape_at(&solver->shapes, solver->code, gva, &solver->read_bytes);
}

static enum ks_link link_of(struct ks_solver *solver, uint64_t return_gva,
			    const struct ks_symbol *callee)
{
	enum ks_link link = KS_LINK_NONE;

	if (callee && return_gva >= KS_X86_KERNEL_MAP_GVA &&
	    ks_guest_code_site(solver->code, return_gva - 1).function &&
	    !ks_calls_link(&solver->calls, solver->code, return_gva, callee, &solver->read_bytes,
			   &link))
		return KS_LINK_NONE;
	return link;
}

static bool step_to_return_address(const struct step *step, struct ks_guest_frame *frame)
{
	struct ks_guest_frame caller = *frame;

	if (ks_step_by_orc(step->snapshot,
			   ks_rule_of_shape(step->shape, KS_ORC_CALL, step->shape.sp_depth + 8),
			   &caller) != KS_UNWIND_KERNEL ||
	    !link_of(step->solver, caller.ip, step->function))
		return false;
	*frame = caller;
	return true;
}

/* Each of these pushes its vector's number, and jumps on. */
static bool is_row_of_stubs(const struct ks_symbol *function)
{
	return function && ks_ends_with(function->name, "_entries_start");
}

/* The code that a vector leads to has what the CPU pushed, perhaps below an error code. */
static enum ks_unwind_step step_out_of_interrupt(const struct step *step,
						 struct ks_guest_frame *frame)
{
	if (!ks_starts_with(step->function->name, "asm_") && !is_row_of_stubs(step->function))
		return KS_UNWIND_FAILED;
	for (int size = step->shape.sp_depth; size <= step->shape.sp_depth + 8; size += 8) {
		uint64_t ip, cs;

		if (ks_snapshot_word(step->snapshot, frame->sp + (uint64_t)size, &ip) &&
		    ks_snapshot_word(step->snapshot, frame->sp + (uint64_t)size + 8, &cs) &&
		    cs == (ks_is_kernel_gva(ip) ? KERNEL_CS : USER_CS))
			return ks_step_by_orc(step->snapshot,
					      ks_rule_of_shape(step->shape, KS_ORC_INTERRUPT, size),
					      frame);
	}
	return KS_UNWIND_FAILED;
}

/*
 * Without sp, the return address is sought below the caller's frame record. It must lie just where
 * the caller's code would have put it, and the calls must lead on from the caller's own caller.
 * Returns the stack pointer, or 0 unless one place has better evidence than all others.
 */
static uint64_t find_sp(const struct step *step, uint64_t fp)
{
	struct ks_solver *solver = step->solver;
	uint64_t outer_gva, found = 0;
	unsigned int best = 0;

	if (step->shape.saved_fp_depth > 8 || !ks_snapshot_word(step->snapshot, fp + 8, &outer_gva))
		return 0;
	for (int below = 8; below <= MAX_FRAME_BYTES; below += 8) {
		uint64_t slot = fp - (uint64_t)below, word;

		if (!ks_snapshot_word(step->snapshot, slot, &word) || word < KS_X86_KERNEL_MAP_GVA)
			continue;

		enum ks_link inner = link_of(solver, word, step->function);
		struct ks_frame_shape caller =
			inner ? shape_at(solver, word - 1) : (struct ks_frame_shape){ 0 };

		if (!inner ||
		    (caller.is_known && (!caller.has_frame || (caller.sp_depth != KS_NO_DEPTH &&
							       caller.sp_depth != below))))
			continue;

		unsigned int rank =
			inner * link_of(solver, outer_gva,
					ks_guest_code_site(solver->code, word - 1).function);

		if (rank >= best)
			found = rank > best ? slot - (uint64_t)step->shape.sp_depth : 0;
		best = KS_MAX(best, rank);
	}
	return found;
}

enum ks_unwind_step ks_step_by_x86_code(struct ks_solver *solver,
					const struct ks_snapshot *snapshot,
					struct ks_guest_frame *frame)
{
	const struct ks_guest_kernel *kernel = solver->code->kernel;
	uint64_t site = ks_frame_site(frame);
	struct step step = { solver, snapshot, ks_guest_code_site(solver->code, site).function,
			     shape_at(solver, site) };
	bool was_stopped = frame->is_leaf || frame->regs_gva;

	if (is_row_of_stubs(step.function))
		step.shape =
			(struct ks_frame_shape){ .is_known = true, .saved_fp_depth = KS_NO_DEPTH };
	if (step.shape.is_known && !step.shape.has_frame && step.shape.sp_depth != KS_NO_DEPTH &&
	    frame->sp != ks_user_regs_gva(kernel, snapshot)) {
		frame->sp = frame->sp ?: find_sp(&step, frame->fp);
		if (frame->sp && step_to_return_address(&step, frame))
			return KS_UNWIND_KERNEL;

		enum ks_unwind_step result = was_stopped && frame->sp
						     ? step_out_of_interrupt(&step, frame)
						     : KS_UNWIND_FAILED;

		if (result != KS_UNWIND_FAILED || !frame->sp)
			return result;
	}

	bool is_sure = step.shape.has_frame || (!was_stopped && !step.shape.is_known);
	enum ks_unwind_step result = ks_step_by_pointer(kernel, snapshot, frame);

	/* A chain that may have skipped a function counts only if its call leads to this one. */
	if (is_sure || result != KS_UNWIND_KERNEL || frame->regs_gva || !step.function ||
	    strstr(step.function->name, ".cold") || link_of(solver, frame->ip, step.function))
		return result;
	return KS_UNWIND_FAILED;
}
