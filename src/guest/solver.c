#include "guest/solver.h"

#include "base/text.h"
#include "guest/frames.h"
#include "guest/instructions.h"

#define MAX_DEPTH 128
/* A guest must not hold the recorder up. Real ones need some 100 steps for a sample. */
#define MAX_STEPS 8192
#define MAX_READ_BYTES ((size_t)64 << 20)
#define MIN_READ_BYTES 512 /* what any read costs */
#define MAX_CALLS (1u << 17)
/* How far tail calls are followed. */
#define MAX_REACHED 24
#define MAX_FUNCTION_BYTES 32768

/* Whether a call leads to a function. One through a pointer may lead to any. */
enum verdict { NO, MAYBE, YES };

/* The functions that a call can end up in, by jumps: tail calls, cold parts and return thunks. */
struct reach {
	uint32_t starts[MAX_REACHED]; /* kernel code spans less than 4 GiB */
	uint32_t count;
	bool anywhere;
};

static void forget_calls(struct ks_solver *solver)
{
	KS_MAP_FOR_EACH(slot, &solver->calls)
		free(slot->value);
	ks_map_fini(&solver->calls);
}

void ks_solver_fini(struct ks_solver *solver)
{
	forget_calls(solver);
	ks_buf_fini(&solver->switch_text);
}

static bool reaches(const struct reach *reach, const struct ks_symbol *function)
{
	for (size_t i = 0; i < reach->count; i++)
		if (reach->starts[i] == (uint32_t)function->start)
			return true;
	return false;
}

/* Adds @function and, depth first, all that it jumps to. */
static void follow_jumps(struct ks_solver *solver, const struct ks_symbol *function,
			 struct reach *reach)
{
	struct ks_guest_code *code = solver->code;
	KS_SCOPED(ks_buf) text = { 0 };
	int64_t distance = 0;

	if (reaches(reach, function))
		return;
	reach->anywhere |=
		reach->count == MAX_REACHED || ks_starts_with(function->name, "__x86_indirect_");
	if (reach->count == MAX_REACHED)
		return;
	reach->starts[reach->count++] = (uint32_t)function->start;
	ks_vspace_read_buf(&code->kernel->space, function->start,
			   KS_MIN(function->size, MAX_FUNCTION_BYTES), &text);
	solver->read_bytes += MIN_READ_BYTES + KS_MIN(function->size, MAX_FUNCTION_BYTES);
	for (size_t at = 0; at < text.len; at++) {
		enum ks_call_kind kind = ks_x86_jump_at(
			(struct ks_span){ text.items + at, text.len - at }, &distance);
		uint64_t target = function->start + at + (uint64_t)distance;

		reach->anywhere |= kind == KS_INDIRECT_CALL;
		if (kind != KS_DIRECT_CALL || target - function->start < function->size)
			continue;

		const struct ks_symbol *other = ks_guest_code_function(code, target);

		/* Most bytes that only look like a jump lead into the middle of something. */
		if (other && (other->start == target || strstr(other->name, ".cold")))
			follow_jumps(solver, other, reach);
	}
}

static void follow_call(struct ks_solver *solver, uint64_t return_gva, struct reach *reach)
{
	struct ks_guest_code *code = solver->code;
	uint8_t before[KS_X86_CALL_BYTES];
	int32_t distance;

	/* The code that booted the kernel has been freed. */
	reach->anywhere = !ks_guest_code_text(code, return_gva - 1);
	if (reach->anywhere || !ks_vspace_read(&code->kernel->space, return_gva - sizeof(before),
					       before, sizeof(before)))
		return;

	enum ks_call_kind kind = ks_x86_call_before(before, &distance);

	/* Older kernels enter the first function of a CPU by a far return. */
	if (kind != KS_DIRECT_CALL) {
		reach->anywhere = kind == KS_INDIRECT_CALL ||
				  ks_guest_code_rule(code, return_gva - 1).kind == KS_ORC_END;
		return;
	}

	const struct ks_symbol *called =
		ks_guest_code_function(code, return_gva + (uint64_t)(int64_t)distance);

	/* What has no name is a thunk or a trampoline that the kernel made. */
	if (called)
		follow_jumps(solver, called, reach);
	else
		reach->anywhere = true;
}

static enum verdict call_leads_to(struct ks_solver *solver, uint64_t return_gva,
				  const struct ks_symbol *callee)
{
	struct reach *reach = ks_map_get(&solver->calls, return_gva);

	if (!reach && solver->read_bytes > MAX_READ_BYTES) {
		solver->steps_left = 0;
		return NO;
	}
	if (!reach) {
		solver->read_bytes += MIN_READ_BYTES;
		ks_map_put(&solver->calls, return_gva, reach = KS_NEW(struct reach));
		follow_call(solver, return_gva, reach);
	}
	return reaches(reach, callee) ? YES : reach->anywhere ? MAYBE : NO;
}

/*
 * In a context switch the stack is already the next task's, so the true position is not among those
 * that are tried. This tells whether the code that runs then calls @function.
 */
static bool is_called_by_switch(struct ks_solver *solver, const struct ks_symbol *function)
{
	struct ks_guest_code *code = solver->code;
	const struct ks_symbol *caller =
		ks_guest_code_function(code, code->kernel->at.switch_tasks);
	struct ks_buf *text = &solver->switch_text;
	int32_t distance;

	if (caller && !text->len)
		ks_vspace_read_buf(&code->kernel->space, caller->start,
				   KS_MIN(caller->size, MAX_FUNCTION_BYTES), text);
	for (size_t end = KS_X86_CALL_BYTES; caller && end <= text->len; end++)
		if (ks_x86_call_before(text->items + end - KS_X86_CALL_BYTES, &distance) ==
			    KS_DIRECT_CALL &&
		    call_leads_to(solver, caller->start + end, function) == YES)
			return true;
	return false;
}

struct candidate {
	uint64_t sp, hash; /* the latter of the stack that it unwinds to */
	enum verdict
		leaf; /* on the call of the sampled function; NO if the position does not count */
	bool has_rival;
};

static struct candidate try_frame(struct ks_solver *solver, const struct ks_snapshot *snapshot,
				  struct ks_guest_frame frame, struct ks_guest_site site)
{
	struct ks_guest_code *code = solver->code;
	struct candidate found = { .sp = frame.sp, .leaf = YES };

	for (int depth = 0; depth < MAX_DEPTH && solver->steps_left; depth++) {
		solver->steps_left--;

		const struct ks_symbol *callee = site.function;
		enum ks_step step = ks_step_by_orc(snapshot, site.rule, &frame);

		if (step == KS_STEP_FAILED)
			break;
		if (step != KS_STEP_KERNEL) {
			if ((frame.regs_gva ?: frame.sp) !=
			    ks_user_regs_gva(code->kernel, snapshot))
				break;
			return found;
		}
		if (frame.ip < KS_X86_KERNEL_MAP_GVA)
			break;
		site = ks_guest_code_site(code, ks_frame_site(&frame));
		if (!site.function || site.rule.kind == KS_ORC_UNKNOWN)
			break;

		enum verdict verdict =
			frame.regs_gva ? YES : call_leads_to(solver, frame.ip, callee);

		if (verdict == NO)
			break;
		if (!depth)
			found.leaf = verdict;
		found.hash = ks_hash_pair(found.hash, frame.ip);
	}
	return (struct candidate){ .leaf = NO };
}

/* Passes over the positions at which the return address would be none. Returns the next one. */
static uint64_t skip_data(const struct ks_snapshot *snapshot, struct ks_orc_rule rule, uint64_t sp,
			  uint64_t end)
{
	if (rule.kind != KS_ORC_CALL || rule.top.base != KS_ORC_REGISTER ||
	    rule.top.reg != KS_X86_SP)
		return sp;

	struct ks_span words =
		ks_snapshot_bytes(snapshot, sp + (uint64_t)(int64_t)rule.top.offset - 8, 8);

	for (size_t at = 0; at + 8 <= words.len && sp < end &&
			    ks_guest_uint(words.data + at, 8) < KS_X86_KERNEL_MAP_GVA;
	     at += 8)
		sp += 8;
	return sp;
}

uint64_t ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot)
{
	struct ks_guest_code *code = solver->code;
	const struct ks_landmarks *at = &code->kernel->at;
	struct ks_guest_frame leaf = ks_frame_of_leaf(snapshot, KS_GUEST_X86_64);
	struct ks_guest_site site = ks_guest_code_site(code, leaf.ip);
	struct ks_orc_place base = site.rule.top;
	uint64_t top = snapshot->irq_top_gva
			       ?: snapshot->task.stack_gva + ks_guest_stack_bytes(code->kernel);
	struct candidate best = { .leaf = NO };

	/* These may run on another stack: one of the CPU's own, or the next task's. */
	if (!site.function || site.rule.kind == KS_ORC_INTERRUPT ||
	    site.function->start == at->switch_stacks || site.function->start == at->switch_tasks)
		return 0;
	if (solver->generation != code->generation || solver->calls.len > MAX_CALLS)
		forget_calls(solver);
	solver->generation = code->generation;
	solver->steps_left = MAX_STEPS;

	/* The guest chose @top, and a position must not wrap around. */
	top = KS_MIN(top, UINT64_MAX - KS_SOLVER_STACK_BYTES);
	for (leaf.sp = top - KS_SOLVER_STACK_BYTES;
	     (leaf.sp = skip_data(snapshot, site.rule, leaf.sp, top)) < top; leaf.sp += 8) {
		struct candidate next = try_frame(solver, snapshot, leaf, site);

		if (next.leaf > best.leaf)
			best = next;
		else if (next.leaf == best.leaf && next.hash != best.hash)
			best.has_rival = true;
		/* Such a frame is found without sp, so one try tells all. */
		if (base.base == KS_ORC_BEHIND_BP ||
		    (base.base == KS_ORC_REGISTER && base.reg != KS_X86_SP))
			break;
	}
	if (best.has_rival || (best.leaf == MAYBE && is_called_by_switch(solver, site.function)))
		return 0;
	return solver->steps_left ? best.sp : 0;
}
