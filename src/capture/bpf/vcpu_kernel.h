/* vcpu_kernel.h - the kernel's types that vcpu.bpf.c reads, and what all of its parts share. */
#pragma once
#include <linux/errno.h>

#include "capture/bpf/buckets.h"
#include "capture/bpf/vcpu_maps.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct rq {
	uint64_t clock_task, clock_pelt;
	unsigned long lost_idle_time;
};

struct cfs_rq {
	struct rq *rq;
	int throttle_count;
	uint64_t throttled_clock_self_time; /* from Linux 6.6 on */
	uint64_t throttled_clock_pelt_time; /* from 5.19 on */
	uint64_t throttled_clock_task_time;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

struct thread_info___vcpu {
	uint32_t cpu; /* from 5.16 on */
};

struct task_struct___vcpu {
	struct thread_info___vcpu thread_info;
	unsigned int __state; /* from 5.14 on */
	long state;
	unsigned int cpu;
	struct sched_entity se;
	int pid, tgid;
	uint64_t start_time;
	char comm[16];
};
#pragma clang attribute pop

const volatile struct ks_bpf_vcpu_setup setup;
struct ks_bpf_tid_marks marks;
uint64_t interval_start_ns; /* no thread's time begins before it */

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VCPUS);
	__type(key, int32_t);
	__type(value, struct ks_bpf_vcpu);
} vcpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1); /* one for each possible CPU, once loaded */
	__type(key, uint32_t);
	__type(value, struct ks_bpf_cpu);
} cpus SEC(".maps");

/* The reader empties this map at each reading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_STEALS);
	__type(key, struct ks_bpf_steal_key);
	__type(value, struct ks_bpf_steal);
} steals SEC(".maps");

static __always_inline bool may_be_of_vm(int32_t tid)
{
	return *ks_bpf_tid_mark(&marks, tid);
}

static __always_inline struct ks_bpf_vcpu *vcpu_of(int32_t tid)
{
	struct ks_bpf_vcpu *vcpu = may_be_of_vm(tid) ? bpf_map_lookup_elem(&vcpus, &tid) : NULL;

	return vcpu && !vcpu->ended ? vcpu : NULL;
}

static __always_inline uint64_t state_of(struct task_struct___vcpu *task)
{
	return bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state)
						    : BPF_CORE_READ(task, state);
}

static __always_inline uint32_t cpu_of(struct task_struct___vcpu *task)
{
	return bpf_core_field_exists(task->thread_info.cpu) ? BPF_CORE_READ(task, thread_info.cpu)
							    : BPF_CORE_READ(task, cpu);
}
