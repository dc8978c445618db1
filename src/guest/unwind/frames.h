/* frames.h - one step from a frame of a guest's kernel to the frame that led to it. */
#pragma once
#include "guest/kernel/orc.h"
#include "guest/unwind/snapshot.h"

#define KS_ARM64_FP 29
#define KS_ARM64_LR 30

struct ks_guest_frame {
	uint64_t ip, sp, fp;
	bool is_leaf;
	uint64_t regs_gva; /* of its struct pt_regs if it was interrupted; 0 if it made a call */
};

enum ks_unwind_step {
	KS_UNWIND_FAILED,
	KS_UNWIND_KERNEL,
	KS_UNWIND_USER,	     /* the frame is now that of user space */
	KS_UNWIND_SOME_USER, /* the kernel was entered from user space, but it is uncertain where */
	KS_UNWIND_END,	     /* the frame is the outermost one of a kernel thread */
};

struct ks_guest_frame ks_frame_of_leaf(const struct ks_guest_arch *arch,
				       const struct ks_snapshot *snapshot);

/* Reads a general register. Only a frame that was sampled or interrupted has them all. */
bool ks_frame_register(const struct ks_guest_arch *arch, const struct ks_snapshot *snapshot,
		       const struct ks_guest_frame *frame, unsigned int number, uint64_t *out);

/* Returns an address in the frame's instruction. A return address may lie past its function. */
static inline uint64_t ks_frame_site(const struct ks_guest_frame *frame)
{
	return frame->is_leaf || frame->regs_gva ? frame->ip : frame->ip - 1;
}

static inline uint64_t ks_user_regs_gva(const struct ks_guest_kernel *kernel,
					const struct ks_snapshot *snapshot)
{
	return snapshot->task.stack_gva + ks_guest_user_regs_offset(kernel);
}

enum ks_unwind_step ks_step_by_orc(const struct ks_snapshot *snapshot, struct ks_orc_rule rule,
				   struct ks_guest_frame *frame);
enum ks_unwind_step ks_step_by_pointer(const struct ks_guest_kernel *kernel,
				       const struct ks_snapshot *snapshot,
				       struct ks_guest_frame *frame);

/* Takes any signature off a return address. */
static inline uint64_t ks_plain_address(const struct ks_guest_kernel *kernel, uint64_t address)
{
	return kernel->arch->strip_signature && kernel->space.paging
		       ? kernel->arch->strip_signature(kernel, address)
		       : address;
}
