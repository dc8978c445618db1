/* kernel_stack.c - unwinds a guest's kernel, by its ORC tables or else by frame pointers. */
#include "guest/unwind/code_rules.h"
#include "guest/unwind/unwind.h"
#include "guest/unwind/x86_pointers.h"

static void add_kernel_frame(struct ks_guest_code *code, const struct ks_snapshot *snapshot,
			     const struct ks_guest_frame *frame, struct ks_guest_stack *stack)
{
	stack->ips[stack->count++] = frame->ip;
	if (!(frame->is_leaf || frame->regs_gva) || !code->kernel->arch->skipped_kernel_caller)
		return;

	uint64_t skipped = code->kernel->arch->skipped_kernel_caller(code, snapshot, frame);

	if (skipped && stack->count < KS_GUEST_MAX_FRAMES &&
	    ks_guest_code_function(code, skipped - 1))
		stack->ips[stack->count++] = skipped;
}

static enum ks_unwind_step take_step(struct ks_solver *solver, const struct ks_snapshot *snapshot,
				     bool by_orc, struct ks_guest_frame *frame)
{
	struct ks_guest_code *code = solver->code;

	if (by_orc)
		return ks_step_by_rule(solver, snapshot, frame);
	if (code->kernel->arch == &ks_guest_x86_64)
		return ks_step_by_x86_code(solver, snapshot, frame);
	return ks_step_by_pointer(code->kernel, snapshot, frame);
}

static enum ks_unwind_step unwind_kernel(struct ks_solver *solver,
					 const struct ks_snapshot *snapshot,
					 struct ks_guest_frame *frame, struct ks_guest_stack *stack)
{
	struct ks_guest_code *code = solver->code;
	bool by_orc = ks_guest_code_has_orc(code);
	struct ks_solution solution = { .sp = frame->sp };

	add_kernel_frame(code, snapshot, frame, stack);
	if (by_orc && !snapshot->has_sp)
		solution = ks_solve_sp(solver, snapshot);
	if (by_orc && !solution.sp)
		return KS_UNWIND_FAILED;
	frame->sp = solution.sp;

	while (stack->count < KS_GUEST_MAX_FRAMES) {
		enum ks_unwind_step step = take_step(solver, snapshot, by_orc, frame);

		if (step != KS_UNWIND_KERNEL)
			return step == KS_UNWIND_USER && solution.lacks_user_frame
				       ? KS_UNWIND_SOME_USER
				       : step;
		/* An address in no known code is more likely a wrong step than a frame. */
		if (!ks_guest_code_site(code, ks_frame_site(frame)).function)
			break;
		add_kernel_frame(code, snapshot, frame, stack);
	}
	return KS_UNWIND_FAILED;
}

/* A context switch changes to the next task's stack before that task becomes the current one. */
static bool is_of_other_task(const struct ks_guest_kernel *kernel,
			     const struct ks_snapshot *snapshot, const struct ks_guest_frame *user)
{
	uint64_t distance = user->regs_gva - ks_user_regs_gva(kernel, snapshot);

	return user->regs_gva && distance && !(distance % ks_guest_stack_bytes(kernel));
}

void ks_unwind_kernel(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		      struct ks_guest_stack *stack)
{
	const struct ks_guest_kernel *kernel = solver->code->kernel;
	struct ks_guest_frame frame = ks_frame_of_leaf(kernel->arch, snapshot);
	enum ks_unwind_step step = ks_is_kernel_gva(frame.ip) ? KS_UNWIND_END : KS_UNWIND_USER;

	stack->count = 0;
	solver->lacked_rules = false;
	if (step != KS_UNWIND_USER && snapshot->lacks_stacks)
		stack->ips[stack->count++] = frame.ip;
	else if (step != KS_UNWIND_USER)
		step = unwind_kernel(solver, snapshot, &frame, stack);
	stack->kernel_count = stack->count;
	stack->is_whole = step != KS_UNWIND_FAILED;
	stack->has_user_frame =
		step == KS_UNWIND_USER && !is_of_other_task(kernel, snapshot, &frame);
	stack->user_frame = frame;
	/* ORC also says "end" in the first and last instructions of a system call's entry. */
	stack->reaches_outermost =
		step == KS_UNWIND_END && (!snapshot->task.mm_gva || stack->count > 1);
}
