#include "guest/unwind/unwind.h"

#include "guest/unwind/frames.h"
#include "guest/unwind/instructions.h"

/* Of an arm64 frame that was sampled or interrupted; 0 if it cannot be read. */
static uint64_t link_register(const struct ks_guest_kernel *kernel,
			      const struct ks_snapshot *snapshot,
			      const struct ks_guest_frame *frame)
{
	uint64_t link = frame->regs_gva ? 0 : snapshot->regs[KS_ARM64_LR];

	if (frame->regs_gva)
		ks_snapshot_word(snapshot, frame->regs_gva + sizeof(link) * KS_ARM64_LR, &link);
	return ks_plain_address(kernel, link);
}

/* The link register of a function that has made a call points into that function itself. */
static uint64_t caller_by_link_register(struct ks_guest_code *code,
					const struct ks_snapshot *snapshot,
					const struct ks_guest_frame *leaf)
{
	struct ks_guest_kernel *kernel = code->kernel;
	uint64_t link = link_register(kernel, snapshot, leaf), saved;
	const struct ks_symbol *caller = ks_guest_code_function(code, link - 4);

	if (!caller || caller == ks_guest_code_function(code, leaf->ip) ||
	    (ks_snapshot_word(snapshot, leaf->fp + 8, &saved) &&
	     ks_plain_address(kernel, saved) == link))
		return 0;
	return ks_arm64_is_call(ks_vspace_u32(&kernel->space, link - 4)) ? link : 0;
}

static uint64_t caller_on_x86(const struct ks_snapshot *snapshot,
			      const struct ks_guest_frame *frame)
{
	int slot = ks_x86_return_slot(ks_snapshot_bytes(snapshot, frame->ip, 1));
	uint64_t caller;

	return slot >= 0 && ks_snapshot_word(snapshot, frame->sp + (uint64_t)slot, &caller) ? caller
											    : 0;
}

/* Frame pointers skip the caller of a function that has no frame, or not yet or no longer. */
static uint64_t skipped_kernel_caller(struct ks_guest_code *code,
				      const struct ks_snapshot *snapshot,
				      const struct ks_guest_frame *leaf)
{
	if (code->kernel->arch == KS_GUEST_ARM64)
		return caller_by_link_register(code, snapshot, leaf);
	return caller_on_x86(snapshot, leaf);
}

static uint64_t skipped_user_caller(const struct ks_guest_kernel *kernel,
				    const struct ks_snapshot *snapshot,
				    const struct ks_guest_frame *frame)
{
	if (kernel->arch == KS_GUEST_X86_64)
		return caller_on_x86(snapshot, frame);
	if (!ks_arm64_returns_at_once(ks_snapshot_bytes(snapshot, frame->ip, 4)))
		return 0;
	return link_register(kernel, snapshot, frame);
}

static void unwind_user(const struct ks_guest_kernel *kernel, const struct ks_snapshot *snapshot,
			struct ks_guest_frame frame, struct ks_guest_stack *stack)
{
	uint64_t ip = skipped_user_caller(kernel, snapshot, &frame), next;

	stack->ips[stack->count++] = frame.ip;
	if (ip && !ks_is_kernel_gva(ip))
		stack->ips[stack->count++] = ip;
	while (stack->count - stack->kernel_count < KS_GUEST_MAX_FRAMES && frame.fp >= frame.sp &&
	       ks_snapshot_word(snapshot, frame.fp, &next) &&
	       ks_snapshot_word(snapshot, frame.fp + 8, &ip)) {
		ip = ks_plain_address(kernel, ip);
		if (!ip || ks_is_kernel_gva(ip))
			break;
		stack->ips[stack->count++] = ip;
		frame.sp = frame.fp + 16;
		frame.fp = next;
	}
}

static void add_kernel_frame(struct ks_guest_code *code, const struct ks_snapshot *snapshot,
			     const struct ks_guest_frame *frame, struct ks_guest_stack *stack)
{
	stack->ips[stack->count++] = frame->ip;
	if (!(frame->is_leaf || frame->regs_gva) || ks_guest_code_has_orc(code))
		return;

	uint64_t skipped = skipped_kernel_caller(code, snapshot, frame);

	if (skipped && stack->count < KS_GUEST_MAX_FRAMES &&
	    ks_guest_code_function(code, skipped - 1))
		stack->ips[stack->count++] = skipped;
}

static enum ks_step unwind_kernel(struct ks_solver *solver, const struct ks_snapshot *snapshot,
				  struct ks_guest_frame *frame, struct ks_guest_stack *stack)
{
	struct ks_guest_code *code = solver->code;
	bool by_orc = ks_guest_code_has_orc(code);
	struct ks_solution solution = { .sp = frame->sp };

	add_kernel_frame(code, snapshot, frame, stack);
	if (by_orc && !snapshot->has_sp)
		solution = ks_solve_sp(solver, snapshot);
	if (by_orc && !solution.sp)
		return KS_STEP_FAILED;
	frame->sp = solution.sp;

	while (stack->count < KS_GUEST_MAX_FRAMES) {
		enum ks_step step =
			by_orc ? ks_step_by_orc(snapshot,
						ks_guest_code_site(code, ks_frame_site(frame)).rule,
						frame)
			       : ks_step_by_pointer(code->kernel, snapshot, frame);

		if (step != KS_STEP_KERNEL)
			return step == KS_STEP_USER && solution.lacks_user_frame ? KS_STEP_END
										 : step;
		/* What lies in no known code is more likely a wrong turn than a frame. */
		if (!ks_guest_code_site(code, ks_frame_site(frame)).function)
			break;
		add_kernel_frame(code, snapshot, frame, stack);
	}
	return KS_STEP_FAILED;
}

/* A context switch changes to the next task's stack before that task becomes the current one. */
static bool is_of_other_task(const struct ks_guest_kernel *kernel,
			     const struct ks_snapshot *snapshot, const struct ks_guest_frame *user)
{
	uint64_t distance = user->regs_gva - ks_user_regs_gva(kernel, snapshot);

	return user->regs_gva && distance && !(distance % ks_guest_stack_bytes(kernel));
}

void ks_guest_unwind(struct ks_solver *solver, const struct ks_snapshot *snapshot,
		     struct ks_guest_stack *stack)
{
	const struct ks_guest_kernel *kernel = solver->code->kernel;
	struct ks_guest_frame frame = ks_frame_of_leaf(snapshot, kernel->arch);
	enum ks_step step = KS_STEP_USER;

	stack->count = 0;
	if (snapshot->lacks_stacks) {
		stack->ips[stack->count++] = snapshot->ip;
		stack->kernel_count = ks_is_kernel_gva(snapshot->ip);
		stack->is_whole = true;
		return;
	}
	if (ks_is_kernel_gva(frame.ip))
		step = unwind_kernel(solver, snapshot, &frame, stack);
	stack->kernel_count = stack->count;
	stack->is_whole = step != KS_STEP_FAILED;
	if (step == KS_STEP_USER && !is_of_other_task(kernel, snapshot, &frame))
		unwind_user(kernel, snapshot, frame, stack);
}
