/* vcpu_waits.h - the part of vcpu.bpf.c that tells why a thread waited for a CPU. */
#pragma once
#include "capture/bpf/vcpu_kernel.h"

static __always_inline struct cfs_rq *queue_of(struct task_struct___vcpu *task)
{
	return bpf_core_field_exists(task->se.cfs_rq) ? BPF_CORE_READ(task, se.cfs_rq) : NULL;
}

/* This total includes throttling by the cgroups above, and grows only when a throttling ends. */
static __always_inline uint64_t throttled_total_ns(struct cfs_rq *queue)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time))
		return BPF_CORE_READ(queue, throttled_clock_self_time);
	if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
		return BPF_CORE_READ(queue, throttled_clock_pelt_time);
	if (bpf_core_field_exists(queue->throttled_clock_task_time))
		return BPF_CORE_READ(queue, throttled_clock_task_time);
	return 0;
}

/*
 * Before Linux 6.6 that total is in a clock of the scheduler's, which leaves out interrupts, and
 * as a rule runs slow by the frequency and capacity of its CPU. This reads that clock.
 */
static __always_inline uint64_t throttle_clock_ns(struct cfs_rq *queue, uint64_t now_ns)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time) ||
	    !bpf_core_field_exists(queue->rq))
		return now_ns;

	struct rq *rq = BPF_CORE_READ(queue, rq);

	if (bpf_core_field_exists(rq->clock_pelt))
		return BPF_CORE_READ(rq, clock_pelt) - BPF_CORE_READ(rq, lost_idle_time);
	return BPF_CORE_READ(rq, clock_task);
}

static __always_inline void start_wait(struct ks_bpf_wait *wait, struct task_struct___vcpu *task,
				       uint32_t cpu, uint64_t now_ns)
{
	struct cfs_rq *queue = queue_of(task);

	wait->cpu = cpu;
	wait->queue = (uint64_t)queue;
	wait->queue_throttled_ns = throttled_total_ns(queue);
	wait->queue_clock_ns = throttle_clock_ns(queue, now_ns);
	wait->starts_throttled = bpf_core_field_exists(queue->throttle_count) &&
				 BPF_CORE_READ(queue, throttle_count) > 0;
}

/* This function is global, so that the verifier checks it once and not for each turn of a loop. */
__noinline int blame(int32_t victim_tid, uint32_t cpu, uint64_t slot, uint64_t time_ns)
{
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);

	if (!history)
		return 0;

	const struct ks_bpf_task *task = &history->slices[slot % KS_BPF_SLICES].task;
	struct ks_bpf_steal_key key = { victim_tid, task->tid };
	struct ks_bpf_steal *steal = bpf_map_lookup_elem(&steals, &key), first = {};

	if (steal) {
		steal->time_ns += time_ns;
		steal->culprit = *task;
		if (steal->cpu != (int32_t)cpu)
			steal->cpu = -1;
		return 0;
	}
	/* If the map is full, the steal still counts, but has no culprit. */
	first.time_ns = time_ns;
	first.culprit = *task;
	first.cpu = (int32_t)cpu;
	bpf_map_update_elem(&steals, &key, &first, BPF_ANY);
	return 0;
}

__noinline int blame_all(int32_t victim_tid, uint32_t cpu, uint64_t from_ns, uint64_t to_ns)
{
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);

	for (uint32_t back = 1; history && back <= KS_BPF_SLICES; back++) {
		uint64_t slot = history->count - back;
		uint64_t start_ns = history->slices[slot % KS_BPF_SLICES].start_ns;

		if (back > history->count || to_ns <= from_ns)
			break;
		if (start_ns < from_ns)
			start_ns = from_ns;
		if (start_ns >= to_ns)
			continue;
		blame(victim_tid, cpu, slot, to_ns - start_ns);
		to_ns = start_ns;
	}
	return 0;
}

/*
 * The kernel tells for how long a queue was throttled, but not when. If a wait starts throttled,
 * the throttling is put first. Otherwise it is put last, after the tasks that used up the quota.
 * This blames the rest of the wait, and returns its throttled time.
 */
static __always_inline uint64_t end_wait(const struct ks_bpf_wait *wait, int32_t tid,
					 struct task_struct___vcpu *task, uint64_t from_ns,
					 uint64_t now_ns)
{
	struct cfs_rq *queue = queue_of(task);
	uint64_t throttled_ns = 0;

	if (wait->queue == (uint64_t)queue)
		throttled_ns = throttled_total_ns(queue) - wait->queue_throttled_ns;
	if (throttled_ns)
		throttled_ns = ks_bpf_wall_time_ns(
			throttled_ns, throttle_clock_ns(queue, now_ns) - wait->queue_clock_ns,
			now_ns - from_ns);
	if (wait->starts_throttled)
		from_ns += throttled_ns;
	else if (ks_bpf_wait_is_long(from_ns, interval_start_ns))
		from_ns = interval_start_ns;
	blame_all(tid, wait->cpu, from_ns, wait->starts_throttled ? now_ns : now_ns - throttled_ns);
	return throttled_ns;
}

/* The task still has its old queue when it migrates. A throttled one is never chosen as the new. */
static __always_inline void move_wait(struct ks_bpf_wait *wait, uint32_t cpu)
{
	wait->cpu = cpu;
	wait->queue = 0;
	wait->starts_throttled = false;
}
