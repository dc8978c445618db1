/* frames.h - one step from a frame of a guest's kernel to the frame that led to it. */
#pragma once
#include "guest/kernel/orc.h"
#include "guest/unwind/snapshot.h"

#define KS_ARM64_FP 29
#define KS_ARM64_LR 30

/* Offsets in struct pt_regs, which are those of ptrace and so never change. By architecture. */
extern const struct ks_saved_registers {
	uint16_t ip, sp, fp;
} ks_saved_registers[];

struct ks_guest_frame {
	uint64_t ip, sp, fp;
	bool is_leaf;
	uint64_t regs_gva; /* of its struct pt_regs if it was interrupted; 0 if it made a call */
};

enum ks_step {
	KS_STEP_FAILED,
	KS_STEP_KERNEL,
	KS_STEP_USER, /* the frame is now that of user space */
	KS_STEP_END,  /* there is none: the frame is the first of a kernel thread */
};

struct ks_guest_frame ks_frame_of_leaf(const struct ks_snapshot *snapshot, enum ks_guest_arch arch);

/* An address in the instruction that it was at. A call can be the last of its function. */
static inline uint64_t ks_frame_site(const struct ks_guest_frame *frame)
{
	return frame->is_leaf || frame->regs_gva ? frame->ip : frame->ip - 1;
}

static inline uint64_t ks_user_regs_gva(const struct ks_guest_kernel *kernel,
					const struct ks_snapshot *snapshot)
{
	return snapshot->task.stack_gva + ks_guest_user_regs_offset(kernel);
}

enum ks_step ks_step_by_orc(const struct ks_snapshot *snapshot, struct ks_orc_rule rule,
			    struct ks_guest_frame *frame);
enum ks_step ks_step_by_pointer(const struct ks_guest_kernel *kernel,
				const struct ks_snapshot *snapshot, struct ks_guest_frame *frame);

/* Takes arm64's signature off a return address. */
uint64_t ks_plain_address(const struct ks_guest_kernel *kernel, uint64_t address);
