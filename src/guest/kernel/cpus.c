/* cpus.c - where a guest's kernel keeps the state of each vCPU's current task. */
#include "guest/kernel/tasks.h"

#define MAX_CPUS 4096
#define USUAL_STACK_BYTES 16384
#define MAX_STACK_BYTES 65536
/* A kernel built for FRED leaves this much above the saved registers, whether it uses it or not. */
#define FRED_PADDING_BYTES 16
#define TSS_SP0_AT 4

bool ks_guest_shows_tasks(const struct ks_guest_kernel *kernel)
{
	const struct ks_guest_layout *layout = &kernel->layout;

	return kernel->space.paging && kernel->at.current_task && kernel->at.per_cpu_offsets &&
	       KS_HAS_MEMBERS(layout->task.tid, layout->task.pid, layout->task.comm);
}

/* Returns the offsets of the variables in each CPU's area, with 0 for one that is absent. */
static struct ks_guest_cpu model_cpu(const struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	const __auto_type hot = &kernel->layout.hot;

	if (KS_HAS_MEMBERS(hot->task, hot->irq_stack, hot->irq_stack_flag))
		return (struct ks_guest_cpu){ .task_gva = at->current_task + hot->task,
					      .irq_stack_gva = at->current_task + hot->irq_stack,
					      .irq_flag_gva =
						      at->current_task + hot->irq_stack_flag };
	return (struct ks_guest_cpu){ .task_gva = at->current_task,
				      .irq_stack_gva = at->irq_stack,
				      .irq_flag_gva = at->irq_stack_flag ?: at->irq_count,
				      .irq_idle_flag = at->irq_stack_flag ? 0 : UINT8_MAX };
}

/* The offset of a CPU that cannot exist is 0, or leads to the image's own copy of the variables. */
uint32_t ks_guest_cpu_count(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	uint64_t first = ks_guest_variable(kernel, at->per_cpu_offsets);
	uint32_t count = !!first;

	if (at->cpu_count)
		return KS_MIN(ks_vspace_u32(&kernel->space, at->cpu_count), MAX_CPUS);
	for (; count && count < MAX_CPUS; count++) {
		uint64_t offset =
			ks_guest_variable(kernel, at->per_cpu_offsets + sizeof(first) * count);

		if (!offset || offset == first || offset % 4096 ||
		    offset + at->current_task - at->stext < KS_MAX_IMAGE_BYTES ||
		    ks_vspace_translate(&kernel->space, offset + at->current_task) == KS_NO_GPA)
			break;
	}
	return count;
}

/* Without the kernel's own record of a CPU's id, only that of the first is known. */
static uint32_t vcpu_of(struct ks_guest_kernel *kernel, uint32_t cpu, uint64_t offset)
{
	return kernel->at.apic_id || kernel->at.cpu_affinities
		       ? kernel->arch->vcpu_of(kernel, cpu, offset)
		       : 0;
}

void ks_guest_cpus_list(struct ks_guest_kernel *kernel, struct ks_guest_cpus *out)
{
	const struct ks_known_symbols *at = &kernel->at;
	uint32_t count = ks_guest_cpu_count(kernel);
	struct ks_guest_cpu model = model_cpu(kernel);

	for (uint32_t cpu = 0; cpu < count; cpu++) {
		uint8_t word[8];

		/* Skip a CPU whose offset is paged out. BPF keeps what it was told before. */
		if (!ks_vspace_read(&kernel->space, at->per_cpu_offsets + sizeof(word) * cpu, word,
				    sizeof(word)))
			continue;

		uint64_t offset = ks_guest_uint(word, sizeof(word));
		struct ks_guest_cpu found = { .vcpu = vcpu_of(kernel, cpu, offset),
					      .task_gva = offset + model.task_gva,
					      .irq_idle_flag = model.irq_idle_flag };

		if (model.irq_stack_gva && model.irq_flag_gva) {
			found.irq_stack_gva = offset + model.irq_stack_gva;
			found.irq_flag_gva = offset + model.irq_flag_gva;
		}
		if (at->run_queues && KS_HAS_MEMBERS(kernel->layout.run_queue_task))
			found.next_task_gva =
				offset + at->run_queues + kernel->layout.run_queue_task;
		if (at->tss)
			found.entry_top_gva =
				ks_vspace_u64(&kernel->space, offset + at->tss + TSS_SP0_AT);
		/* Only the first CPU can have the id 0; in others it means "not yet known". */
		if (found.vcpu < UINT16_MAX && (found.vcpu || !cpu))
			KS_VEC_PUSH(out, found);
	}
}

uint32_t ks_guest_stack_bytes(const struct ks_guest_kernel *kernel)
{
	uint64_t size = kernel->at.init_stack_end - kernel->at.init_stack;

	if (size >= USUAL_STACK_BYTES && size <= MAX_STACK_BYTES)
		return (uint32_t)size;
	return KS_MAX(USUAL_STACK_BYTES,
		      kernel->space.paging ? 1u << kernel->space.paging->page_shift : 0);
}

uint32_t ks_guest_user_regs_offset(const struct ks_guest_kernel *kernel)
{
	uint32_t size = kernel->layout.regs_bytes;

	/* On x86-64 the stack pointer and its segment come last, and that has never changed. */
	if (!KS_HAS_MEMBERS(size))
		size = kernel->arch->pt_regs.sp + 16;
	return ks_guest_stack_bytes(kernel) - size -
	       (kernel->at.fred_entry ? FRED_PADDING_BYTES : 0);
}

uint32_t ks_guest_task_exec_id(struct ks_guest_kernel *kernel, uint64_t task_gva)
{
	const __auto_type at = &kernel->layout.task;
	struct ks_vspace *space = &kernel->space;

	if (KS_HAS_MEMBERS(at->extension, at->extended_exec_id))
		return ks_vspace_u32(space, ks_vspace_u64(space, task_gva + at->extension) +
						    at->extended_exec_id);
	return KS_HAS_MEMBERS(at->exec_id) ? ks_vspace_u32(space, task_gva + at->exec_id) : 0;
}
