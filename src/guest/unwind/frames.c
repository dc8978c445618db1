#include "guest/unwind/frames.h"

const struct ks_saved_registers ks_saved_registers[] = {
	[KS_GUEST_X86_64] = { 128, 152, 32 },
	[KS_GUEST_ARM64] = { 256, 248, 8 * KS_ARM64_FP },
};

static const uint8_t x86_saved_at[KS_X86_REGISTER_COUNT] = {
	[KS_X86_R13] = 16, [KS_X86_R10] = 56, [KS_X86_AX] = 80, [KS_X86_DX] = 96, [KS_X86_DI] = 112,
};

#define ARM64_FRAME_OF_REGISTERS 2

struct ks_guest_frame ks_frame_of_leaf(const struct ks_snapshot *snapshot, enum ks_guest_arch arch)
{
	uint64_t fp = snapshot->regs[arch == KS_GUEST_X86_64 ? KS_X86_BP : KS_ARM64_FP];

	return (struct ks_guest_frame){ snapshot->ip, snapshot->has_sp ? snapshot->sp : 0, fp,
					.is_leaf = true };
}

uint64_t ks_plain_address(const struct ks_guest_kernel *kernel, uint64_t address)
{
	if (kernel->arch != KS_GUEST_ARM64 || !kernel->space.paging)
		return address;

	/* Bit 55 is never signed, and tells the half. Code lies within 48 bits of either end. */
	uint64_t high = UINT64_MAX << KS_MIN(kernel->space.paging->address_bits, 48);

	return address >> 55 & 1 ? address | high : address & ~high;
}

/* Goes to the frame that was interrupted. Only a whole pt_regs (@has_fp) holds its pointer. */
static enum ks_step step_to_registers(const struct ks_snapshot *snapshot, enum ks_guest_arch arch,
				      uint64_t regs_gva, bool has_fp, struct ks_guest_frame *frame)
{
	const struct ks_saved_registers *at = &ks_saved_registers[arch];

	frame->is_leaf = false;
	frame->regs_gva = regs_gva;
	if (!ks_snapshot_word(snapshot, regs_gva + at->ip, &frame->ip) ||
	    !ks_snapshot_word(snapshot, regs_gva + at->sp, &frame->sp) ||
	    (has_fp && !ks_snapshot_word(snapshot, regs_gva + at->fp, &frame->fp)))
		return KS_STEP_FAILED;
	if (ks_is_kernel_gva(frame->ip))
		return KS_STEP_KERNEL;
	return frame->ip && snapshot->task.mm_gva ? KS_STEP_USER : KS_STEP_END;
}

static enum ks_step step_to_caller(uint64_t return_gva, struct ks_guest_frame *frame)
{
	frame->ip = return_gva;
	frame->is_leaf = false;
	frame->regs_gva = 0;
	return ks_is_kernel_gva(return_gva) ? KS_STEP_KERNEL : KS_STEP_FAILED;
}

static bool read_register(const struct ks_snapshot *snapshot, const struct ks_guest_frame *frame,
			  uint8_t reg, uint64_t *out)
{
	if (reg == KS_X86_SP || reg == KS_X86_BP)
		*out = reg == KS_X86_SP ? frame->sp : frame->fp;
	else if (frame->is_leaf)
		*out = snapshot->regs[reg];
	else
		return frame->regs_gva &&
		       ks_snapshot_word(snapshot, frame->regs_gva + x86_saved_at[reg], out);
	return true;
}

static bool locate(const struct ks_snapshot *snapshot, const struct ks_guest_frame *frame,
		   struct ks_orc_place place, uint64_t *gva)
{
	uint64_t offset = (uint64_t)(int64_t)place.offset;
	bool found = place.base == KS_ORC_TOP; /* which is what *gva holds */

	if (place.base == KS_ORC_BEHIND_BP)
		return ks_snapshot_word(snapshot, frame->fp + offset, gva);
	if (place.base == KS_ORC_BEHIND_SP)
		found = ks_snapshot_word(snapshot, frame->sp, gva);
	if (place.base == KS_ORC_REGISTER)
		found = read_register(snapshot, frame, place.reg, gva);
	*gva += offset;
	return found;
}

enum ks_step ks_step_by_orc(const struct ks_snapshot *snapshot, struct ks_orc_rule rule,
			    struct ks_guest_frame *frame)
{
	uint64_t top = 0, return_gva;

	if (rule.kind == KS_ORC_END)
		return KS_STEP_END;
	if (rule.kind == KS_ORC_UNKNOWN || !locate(snapshot, frame, rule.top, &top))
		return KS_STEP_FAILED;
	if (rule.kind == KS_ORC_REGISTERS)
		return step_to_registers(snapshot, KS_GUEST_X86_64, top, true, frame);
	if (rule.kind == KS_ORC_INTERRUPT)
		return step_to_registers(snapshot, KS_GUEST_X86_64,
					 top - ks_saved_registers[KS_GUEST_X86_64].ip, false,
					 frame);

	uint64_t saved_bp = top;

	if (!ks_snapshot_word(snapshot, top - 8, &return_gva))
		return KS_STEP_FAILED;
	if (rule.saved_bp.base != KS_ORC_NOWHERE &&
	    (!locate(snapshot, frame, rule.saved_bp, &saved_bp) ||
	     !ks_snapshot_word(snapshot, saved_bp, &frame->fp)))
		return KS_STEP_FAILED;
	frame->sp = top;
	return step_to_caller(return_gva, frame);
}

/* The pt_regs that @fp stands for, where it is no ordinary frame; else 0. */
static uint64_t registers_behind(const struct ks_guest_kernel *kernel,
				 const struct ks_snapshot *snapshot,
				 const struct ks_guest_frame *frame)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t user_regs = ks_user_regs_gva(kernel, snapshot), fp = frame->fp, next, type;

	/* An interrupt sets the pointer's low bit. A system call is known by where it lies. */
	if (kernel->arch == KS_GUEST_X86_64)
		return fp & 1 ? fp - 1 : frame->sp == user_regs ? user_regs : 0;
	if (fp == user_regs + layout->regs_frame)
		return user_regs;
	/* From Linux 6.13 an exception's frame is empty, and has a type after it. */
	if (KS_HAS_MEMBERS(layout->frame_type) && ks_snapshot_word(snapshot, fp, &next) && !next &&
	    ks_snapshot_word(snapshot, fp + layout->frame_type, &type) &&
	    type == ARM64_FRAME_OF_REGISTERS)
		return fp - layout->regs_frame;
	return 0;
}

enum ks_step ks_step_by_pointer(const struct ks_guest_kernel *kernel,
				const struct ks_snapshot *snapshot, struct ks_guest_frame *frame)
{
	uint64_t regs_gva = registers_behind(kernel, snapshot, frame), fp = frame->fp, return_gva;

	if (regs_gva)
		return step_to_registers(snapshot, kernel->arch, regs_gva, true, frame);
	if (!ks_snapshot_word(snapshot, fp + 8, &return_gva) ||
	    !ks_snapshot_word(snapshot, fp, &frame->fp) || frame->fp == fp)
		return KS_STEP_FAILED;
	frame->sp = fp + 16;
	return step_to_caller(ks_plain_address(kernel, return_gva), frame);
}
