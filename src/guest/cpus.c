/* cpus.c - where a guest's kernel keeps the state of each vCPU's current task. */
#include "guest/tasks.h"

#define MAX_CPUS 4096
#define USUAL_STACK_BYTES 16384
#define MAX_STACK_BYTES 65536
/* A kernel built for FRED leaves this much above the saved registers, whether it uses it or not. */
#define FRED_PADDING_BYTES 16

bool ks_guest_shows_tasks(const struct ks_guest_kernel *kernel)
{
	const struct ks_guest_layout *layout = &kernel->layout;

	return kernel->at.current_task && kernel->at.per_cpu_offsets &&
	       KS_HAS_MEMBERS(layout->task.tid, layout->task.pid, layout->task.comm,
			      layout->task.stack, layout->task.mm, layout->task.exec_id,
			      layout->mm.root, layout->regs_bytes);
}

/* KVM makes a vCPU's APIC id, or its affinity on arm64, of its id. */
static uint32_t vcpu_of(struct ks_guest_kernel *kernel, uint32_t cpu, uint64_t per_cpu_offset)
{
	if (kernel->arch == KS_GUEST_X86_64)
		return (uint16_t)ks_vspace_u32(&kernel->space, per_cpu_offset + kernel->at.apic_id);

	uint32_t affinity =
		ks_vspace_u32(&kernel->space, kernel->at.cpu_affinities + 8 * (size_t)cpu);

	return (affinity & 0xf) | (affinity >> 8 & 0xffff) << 4;
}

void ks_guest_cpus_list(struct ks_guest_kernel *kernel, struct ks_guest_cpus *out)
{
	const struct ks_landmarks *at = &kernel->at;
	uint32_t count = ks_vspace_u32(&kernel->space, at->cpu_count);
	uint32_t member = kernel->layout.hot_task == KS_BTF_ABSENT ? 0 : kernel->layout.hot_task;

	for (uint32_t cpu = 0; cpu < KS_MIN(count, MAX_CPUS); cpu++) {
		uint64_t offset =
			ks_vspace_u64(&kernel->space, at->per_cpu_offsets + 8 * (size_t)cpu);
		struct ks_guest_cpu found = { vcpu_of(kernel, cpu, offset),
					      offset + at->current_task + member };

		/* Only the first CPU can have the id 0; in others it means "not yet known". */
		if (found.vcpu < UINT16_MAX && (found.vcpu || !cpu))
			KS_VEC_PUSH(out, found);
	}
}

uint32_t ks_guest_stack_bytes(const struct ks_guest_kernel *kernel)
{
	uint64_t size = kernel->at.init_stack_end - kernel->at.init_stack;

	return size >= USUAL_STACK_BYTES && size <= MAX_STACK_BYTES ? (uint32_t)size
								    : USUAL_STACK_BYTES;
}

uint32_t ks_guest_user_regs_offset(const struct ks_guest_kernel *kernel)
{
	return ks_guest_stack_bytes(kernel) - kernel->layout.regs_bytes -
	       (kernel->at.fred_entry ? FRED_PADDING_BYTES : 0);
}
