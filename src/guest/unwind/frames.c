#include "guest/unwind/frames.h"

struct ks_guest_frame ks_frame_of_leaf(const struct ks_guest_arch *arch,
				       const struct ks_snapshot *snapshot)
{
	return (struct ks_guest_frame){ snapshot->ip, snapshot->has_sp ? snapshot->sp : 0,
					snapshot->regs[arch->fp_register], .is_leaf = true };
}

bool ks_frame_register(const struct ks_guest_arch *arch, const struct ks_snapshot *snapshot,
		       const struct ks_guest_frame *frame, unsigned int number, uint64_t *out)
{
	if (number == arch->fp_register)
		*out = frame->fp;
	else if (frame->is_leaf)
		*out = snapshot->regs[number];
	else
		return frame->regs_gva &&
		       ks_snapshot_word(snapshot, frame->regs_gva + arch->pt_regs.registers[number],
					out);
	return true;
}

/* Steps to the frame that was interrupted. Only a whole pt_regs (@has_fp) has its frame pointer. */
static enum ks_unwind_step step_to_registers(const struct ks_snapshot *snapshot,
					     const struct ks_guest_arch *arch, uint64_t regs_gva,
					     bool has_fp, struct ks_guest_frame *frame)
{
	frame->is_leaf = false;
	frame->regs_gva = regs_gva;
	if (!ks_snapshot_word(snapshot, regs_gva + arch->pt_regs.ip, &frame->ip) ||
	    !ks_snapshot_word(snapshot, regs_gva + arch->pt_regs.sp, &frame->sp) ||
	    (has_fp &&
	     !ks_snapshot_word(snapshot, regs_gva + arch->pt_regs.registers[arch->fp_register],
			       &frame->fp)))
		return KS_UNWIND_FAILED;
	if (ks_is_kernel_gva(frame->ip))
		return KS_UNWIND_KERNEL;
	return frame->ip && snapshot->task.mm_gva ? KS_UNWIND_USER : KS_UNWIND_END;
}

static enum ks_unwind_step step_to_caller(uint64_t return_gva, struct ks_guest_frame *frame)
{
	frame->ip = return_gva;
	frame->is_leaf = false;
	frame->regs_gva = 0;
	return ks_is_kernel_gva(return_gva) ? KS_UNWIND_KERNEL : KS_UNWIND_FAILED;
}

static bool locate(const struct ks_snapshot *snapshot, const struct ks_guest_frame *frame,
		   struct ks_orc_place place, uint64_t *gva)
{
	uint64_t offset = (uint64_t)(int64_t)place.offset;
	bool found = place.base == KS_ORC_TOP; /* *gva holds the top already */

	if (place.base == KS_ORC_BEHIND_BP)
		return ks_snapshot_word(snapshot, frame->fp + offset, gva);
	if (place.base == KS_ORC_BEHIND_SP)
		found = ks_snapshot_word(snapshot, frame->sp, gva);
	if (place.base == KS_ORC_REGISTER && place.reg == KS_X86_SP) {
		*gva = frame->sp;
		found = true;
	} else if (place.base == KS_ORC_REGISTER) {
		found = ks_frame_register(&ks_guest_x86_64, snapshot, frame, place.reg, gva);
	}
	*gva += offset;
	return found;
}

enum ks_unwind_step ks_step_by_orc(const struct ks_snapshot *snapshot, struct ks_orc_rule rule,
				   struct ks_guest_frame *frame)
{
	uint64_t top = 0, return_gva;

	if (rule.kind == KS_ORC_END)
		return KS_UNWIND_END;
	if (rule.kind == KS_ORC_UNKNOWN || !locate(snapshot, frame, rule.top, &top))
		return KS_UNWIND_FAILED;
	if (rule.kind == KS_ORC_REGISTERS)
		return step_to_registers(snapshot, &ks_guest_x86_64, top, true, frame);
	if (rule.kind == KS_ORC_INTERRUPT)
		return step_to_registers(snapshot, &ks_guest_x86_64,
					 top - ks_guest_x86_64.pt_regs.ip, false, frame);

	uint64_t saved_bp = top;

	if (!ks_snapshot_word(snapshot, top - 8, &return_gva))
		return KS_UNWIND_FAILED;
	if (rule.saved_bp.base != KS_ORC_NOWHERE &&
	    (!locate(snapshot, frame, rule.saved_bp, &saved_bp) ||
	     !ks_snapshot_word(snapshot, saved_bp, &frame->fp)))
		return KS_UNWIND_FAILED;
	frame->sp = top;
	return step_to_caller(return_gva, frame);
}

enum ks_unwind_step ks_step_by_pointer(const struct ks_guest_kernel *kernel,
				       const struct ks_snapshot *snapshot,
				       struct ks_guest_frame *frame)
{
	uint64_t regs_gva = kernel->arch->entry_regs(kernel, snapshot, frame), fp = frame->fp,
		 return_gva;

	if (regs_gva)
		return step_to_registers(snapshot, kernel->arch, regs_gva, true, frame);
	if (!ks_snapshot_word(snapshot, fp + 8, &return_gva) ||
	    !ks_snapshot_word(snapshot, fp, &frame->fp) || frame->fp == fp)
		return KS_UNWIND_FAILED;
	frame->sp = fp + 16;
	return step_to_caller(ks_plain_address(kernel, return_gva), frame);
}
