#include "guest/solver.h"

#include "base/text.h"
#include "guest/frames.h"
#include "guest/instructions.h"

#define MAX_DEPTH 128
#define MAX_VERDICTS (1u << 18)
/* How far tail calls are followed. */
#define MAX_REACHED 24
#define MAX_FUNCTION_BYTES 32768

void ks_solver_fini(struct ks_solver *solver)
{
	ks_map_fini(&solver->verdicts);
}

/* The functions that a call can end up in, by jumps: tail calls, cold parts and return thunks. */
struct reach {
	const struct ks_symbol *functions[MAX_REACHED];
	size_t count;
	bool anywhere;
};

static void reach_add(struct reach *reach, const struct ks_symbol *function)
{
	for (size_t i = 0; i < reach->count; i++)
		if (reach->functions[i] == function)
			return;
	if (reach->count == MAX_REACHED || ks_starts_with(function->name, "__x86_indirect_"))
		reach->anywhere = true;
	else
		reach->functions[reach->count++] = function;
}

static void follow_jumps(struct ks_guest_code *code, const struct ks_symbol *function,
			 struct reach *reach)
{
	KS_SCOPED(ks_buf) text = { 0 };
	int64_t distance = 0;

	ks_vspace_read_buf(&code->kernel->space, function->start,
			   KS_MIN(function->size, MAX_FUNCTION_BYTES), &text);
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
			reach_add(reach, other);
	}
}

static bool judge_call(struct ks_guest_code *code, uint64_t return_gva,
		       const struct ks_symbol *callee)
{
	uint8_t before[KS_X86_CALL_BYTES];
	struct reach reach = { 0 };
	int32_t distance;

	if (!ks_vspace_read(&code->kernel->space, return_gva - sizeof(before), before,
			    sizeof(before)))
		return false;

	enum ks_call_kind kind = ks_x86_call_before(before, &distance);

	if (kind != KS_DIRECT_CALL)
		return kind == KS_INDIRECT_CALL;

	const struct ks_symbol *called =
		ks_guest_code_function(code, return_gva + (uint64_t)(int64_t)distance);

	/* What has no name is a thunk or a trampoline that the kernel made. */
	if (!called)
		return true;
	reach_add(&reach, called);
	for (size_t i = 0; i < reach.count && !reach.anywhere; i++) {
		if (reach.functions[i] == callee)
			return true;
		follow_jumps(code, reach.functions[i], &reach);
	}
	return reach.anywhere;
}

static bool call_leads_to(struct ks_solver *solver, uint64_t return_gva,
			  const struct ks_symbol *callee)
{
	/* Kernel code spans less than 4 GiB. The values only have to differ. */
	uint64_t key = ks_key_of_pair((uint32_t)return_gva, (uint32_t)callee->start);
	void *yes = solver, *no = solver->code, *verdict = ks_map_get(&solver->verdicts, key);

	if (!verdict) {
		if (!ks_guest_code_function(solver->code, return_gva - 1))
			return false;
		verdict = judge_call(solver->code, return_gva, callee) ? yes : no;
		ks_map_put(&solver->verdicts, key, verdict);
	}
	return verdict == yes;
}

/* Returns a hash of the stack that @frame unwinds to by @rule and on, or 0 if it does not count. */
static uint64_t try_frame(struct ks_solver *solver, const struct ks_snapshot *snapshot,
			  struct ks_guest_frame frame, struct ks_orc_rule rule)
{
	struct ks_guest_code *code = solver->code;
	uint64_t hash = 0;

	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		uint64_t site = ks_frame_site(&frame);
		enum ks_step step = ks_step_by_orc(snapshot, rule, &frame);

		if (step == KS_STEP_FAILED)
			break;
		if (step != KS_STEP_KERNEL) {
			uint64_t end = frame.regs_gva ?: frame.sp;

			return end == ks_user_regs_gva(code->kernel, snapshot) ? hash | 1 : 0;
		}
		rule = ks_guest_code_rule(code, ks_frame_site(&frame));
		if (rule.kind == KS_ORC_UNKNOWN)
			break;

		const struct ks_symbol *callee = ks_guest_code_function(code, site);

		if (!callee || (!frame.regs_gva && !call_leads_to(solver, frame.ip, callee)))
			break;
		hash = ks_hash_pair(hash, frame.ip);
	}
	return 0;
}

uint64_t ks_solve_sp(struct ks_solver *solver, const struct ks_snapshot *snapshot)
{
	struct ks_guest_code *code = solver->code;
	struct ks_guest_frame leaf = ks_frame_of_leaf(snapshot, KS_GUEST_X86_64);
	struct ks_orc_rule rule = ks_guest_code_rule(code, leaf.ip);
	uint64_t answer = 0, answer_hash = 0;

	if (solver->generation != code->generation || solver->verdicts.len > MAX_VERDICTS)
		ks_map_fini(&solver->verdicts);
	solver->generation = code->generation;

	for (leaf.sp = ks_user_regs_gva(code->kernel, snapshot);
	     leaf.sp > snapshot->task.stack_gva && ks_snapshot_bytes(snapshot, leaf.sp, 8).data;
	     leaf.sp -= 8) {
		uint64_t hash = try_frame(solver, snapshot, leaf, rule);

		if (hash && answer && hash != answer_hash)
			return 0;
		if (hash) {
			answer = leaf.sp;
			answer_hash = hash;
		}
		/* Such a frame is found without sp, so one try tells all. */
		if (rule.top.base == KS_ORC_REGISTER && rule.top.reg != KS_X86_SP)
			break;
	}
	return answer;
}
