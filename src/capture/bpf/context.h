/* context.h - lets a BPF program tell an interrupt from the task that it hit. */
#pragma once
#include "capture/bpf/kernel.h"

/* In the preempt count. Kernels that also count disabled interrupts there use the higher bit. */
#define SERVING_SOFTIRQ 0x100
#define LOW_HARDIRQ 0x10000
#define HIGH_HARDIRQ 0x1000000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct cfs_rq___context {
	struct rq *rq;
};

struct sched_entity___context {
	struct cfs_rq___context *cfs_rq;
};

struct thread_info___context {
	uint64_t preempt_count; /* on arm64 */
};

struct task_struct___context {
	struct thread_info___context thread_info;
	struct sched_entity___context se;
};
#pragma clang attribute pop

/* The hard interrupt's bits in the preempt count; 0 until a timer has shown them. */
uint32_t hardirq_mask;

/*
 * Returns 0 if it cannot be read. On x86 it is a variable of the CPU, as the run queue is; see
 * preempt_count.h for @from_rq.
 */
static __always_inline uint32_t preempt_count(int64_t from_rq)
{
	struct task_struct___context *task = (void *)bpf_get_current_task();
	struct cfs_rq___context *queue = NULL;
	uint32_t count = 0;

	if (bpf_core_field_exists(task->thread_info.preempt_count))
		return (uint32_t)BPF_CORE_READ(task, thread_info.preempt_count);
	if (from_rq && bpf_core_field_exists(task->se.cfs_rq) && bpf_core_field_exists(queue->rq))
		bpf_probe_read_kernel(&count, sizeof(count),
				      (void *)BPF_CORE_READ(task, se.cfs_rq, rq) + from_rq);
	return count;
}

/* Call this in a timer. That runs in a hard interrupt, which proves that the count is read right.
 */
static __always_inline void find_hardirq_mask(int64_t from_rq)
{
	uint32_t context = preempt_count(from_rq) & 0x7fffff00;

	if (context & SERVING_SOFTIRQ)
		return;
	context &= ~0xffffu;
	if (context == LOW_HARDIRQ || context == HIGH_HARDIRQ)
		hardirq_mask = context * 0xf;
}
