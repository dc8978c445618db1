#include "guest/unwind/code_rules.h"

#include "base/patterns.h"
#include "program/arch/x86_code.h"

/* This is assembly code, which is entered without a call and does not keep to C's frames. */
static const char *const entries[] = {
	"entry_*",
	"asm_*",
	"*_entries_start",
	"error_entry",
	"paranoid_*",
	"ret_from_fork_asm",
	"common_interrupt_return",
	"swapgs_*",
	"restore_regs_*",
	"native_irq_return_*",
	"*sysret*",
	"*repeat_nmi",
	"__switch_to_asm",
	"return_to_handler",
	"ftrace_*call*",
};
/* Those that save all registers call these with the stack pointer at the struct pt_regs. */
static const char *const savers[] = { "entry_*", "asm_*", "ret_from_fork_asm" };
static const char *const handlers[] = { "do_*syscall_*", "exc_*", "sysvec_*", "common_interrupt",
					"ret_from_fork" };

static const char *name_of(const struct ks_symbol *function)
{
	return function ? function->name : NULL;
}

#define IS_AMONG(function, patterns) KS_MATCHES_ANY(name_of(function), patterns, 0)

/* Whether @gva is the last byte of a call of a handler. */
static bool calls_handler(struct ks_guest_code *code, uint64_t gva)
{
	uint8_t before[KS_X86_CALL_BYTES];
	int32_t distance;

	return ks_vspace_read(&code->kernel->space, gva + 1 - sizeof(before), before,
			      sizeof(before)) &&
	       ks_x86_call_before(before, &distance) == KS_DIRECT_CALL &&
	       IS_AMONG(ks_guest_code_function(code, gva + 1 + (uint64_t)(int64_t)distance),
			handlers);
}

struct ks_orc_rule ks_rule_from_code(struct ks_solver *solver, const struct ks_symbol *function,
				     uint64_t gva)
{
	if (IS_AMONG(function, savers) && calls_handler(solver->code, gva))
		return (struct ks_orc_rule){ KS_ORC_REGISTERS,
					     .top = { KS_ORC_REGISTER, KS_X86_SP, 0 } };
	if (IS_AMONG(function, entries))
		return (struct ks_orc_rule){ 0 };

	struct ks_frame_shape shape =
		ks_frame_shape_at(&solver->shapes, solver->code, gva, &solver->read_bytes);

	if (shape.is_known && shape.sp_depth != KS_NO_DEPTH)
		return ks_rule_of_shape(shape, KS_ORC_CALL, shape.sp_depth + 8);
	return shape.has_frame && shape.saved_fp_depth == 8 ? KS_ORC_FRAME_POINTER
							    : (struct ks_orc_rule){ 0 };
}

struct ks_guest_site ks_unwind_site(struct ks_solver *solver, uint64_t gva)
{
	struct ks_guest_site site = ks_guest_code_site(solver->code, gva);

	if (site.function && site.rule.is_absent && site.rule.kind == KS_ORC_UNKNOWN) {
		site.rule = ks_rule_from_code(solver, site.function, gva);
		site.rule.is_absent = true;
		ks_guest_code_keep_site(solver->code, site);
	}
	return site;
}

enum ks_unwind_step ks_step_by_rule(struct ks_solver *solver, const struct ks_snapshot *snapshot,
				    struct ks_guest_frame *frame)
{
	struct ks_guest_site site = ks_unwind_site(solver, ks_frame_site(frame));
	enum ks_unwind_step step = ks_step_by_orc(snapshot, site.rule, frame);
	enum ks_link link;

	solver->lacked_rules |= site.rule.is_absent;
	if (!site.rule.is_absent || site.rule.kind != KS_ORC_CALL || step != KS_UNWIND_KERNEL)
		return step;
	return frame->ip >= KS_X86_KERNEL_MAP_GVA &&
			       ks_calls_link(&solver->calls, solver->code, frame->ip, site.function,
					     &solver->read_bytes, &link) &&
			       link != KS_LINK_NONE
		       ? step
		       : KS_UNWIND_FAILED;
}
