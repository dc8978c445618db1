/* tasks.h - a guest's tasks, and which one runs on a vCPU. */
#pragma once
#include "guest/kernel/kernel.h"

struct ks_guest_cpu {
	uint32_t vcpu;	   /* KVM's id for it */
	uint64_t task_gva; /* of the variable that points to its current task */

	/* On x86-64, one variable points to the interrupt stack, and one says that it is in use. */
	uint64_t irq_stack_gva, irq_flag_gva;
	uint8_t irq_idle_flag;	/* that flag's first byte while the stack is not in use */
	uint64_t next_task_gva; /* of its run queue's task, which a context switch changes first */
	uint64_t entry_top_gva; /* the end of the stack that interrupts of user space begin on */
};

struct ks_guest_cpus {
	struct ks_guest_cpu *items;
	size_t len, cap;
};

static inline void ks_guest_cpus_fini(struct ks_guest_cpus *cpus)
{
	free(cpus->items);
}

/* Whether the kernel has all that is needed to tell its current tasks. */
bool ks_guest_shows_tasks(const struct ks_guest_kernel *kernel);

/* Counts the CPUs that the kernel has made room for. */
uint32_t ks_guest_cpu_count(struct ks_guest_kernel *kernel);

void ks_guest_cpus_list(struct ks_guest_kernel *kernel, struct ks_guest_cpus *out);

/* The size of a task's kernel stack, and where in it the registers of user space are saved. */
uint32_t ks_guest_stack_bytes(const struct ks_guest_kernel *kernel);
uint32_t ks_guest_user_regs_offset(const struct ks_guest_kernel *kernel);

/* Reads the low half of a task's exec id, which is all of it before Linux 5.7. 0 if unknown. */
uint32_t ks_guest_task_exec_id(struct ks_guest_kernel *kernel, uint64_t task_gva);

/* A task as it was at one moment. */
struct ks_guest_task {
	uint64_t gva, stack_gva; /* the latter is 0 if unknown */
	uint64_t mm_gva;	 /* 0 for a thread of the kernel */
	uint64_t exec_id;	 /* differs after each exec; 0 if unknown */
	int32_t pid, tid;
	char comm[16];
	uint64_t cgroup_gva; /* in the unified hierarchy; 0 if unknown */
};
