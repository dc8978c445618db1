/*
 * vcpu_threads.h - the part of vcpu.bpf.c that sums the time of the VMMs' other threads. The reader
 * enters the threads that exist, and those that they start are entered here.
 */
#pragma once
#include "capture/bpf/vcpu_waits.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_THREADS);
	__type(key, int32_t);
	__type(value, struct ks_bpf_thread);
} threads SEC(".maps");

static __always_inline struct ks_bpf_thread *thread_of(int32_t tid)
{
	struct ks_bpf_thread *thread =
		tid && may_be_of_vm(tid) ? bpf_map_lookup_elem(&threads, &tid) : NULL;

	return thread && !thread->ended ? thread : NULL;
}

/* Ends a span of @part, and begins one of @next. */
static __always_inline void change_part(struct ks_bpf_thread *thread, uint64_t part, uint32_t next,
					uint64_t now_ns)
{
	barrier_var(part);
	if (part < KS_PART_COUNT && now_ns > thread->since_ns) {
		thread->part_ns[part] += now_ns - thread->since_ns;
		thread->since_ns = now_ns;
	}
	thread->part = next;
	thread->has_event = true;
}

static __always_inline void switch_thread_out(struct ks_bpf_thread *thread,
					      struct task_struct___vcpu *task, bool preempted,
					      uint32_t cpu, uint64_t now_ns)
{
	uint64_t state = state_of(task);
	bool is_blocked = (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;

	change_part(thread, KS_THREAD_RUNNING,
		    preempted || !state ? KS_PART_STEAL
		    : is_blocked	? KS_PART_BLOCKED
					: KS_THREAD_SLEEPING,
		    now_ns);
	bpf_get_current_comm(thread->comm, sizeof(thread->comm));
	thread->ended = state & TASK_DEAD;
	if (thread->part == KS_PART_STEAL)
		start_wait(&thread->wait, task, cpu, thread->since_ns);
}

static __always_inline void end_thread_wait(struct ks_bpf_thread *thread,
					    struct task_struct___vcpu *task, uint64_t now_ns)
{
	if (thread->part != KS_PART_STEAL || now_ns <= thread->since_ns)
		return;

	uint64_t throttled_ns =
		end_wait(&thread->wait, thread->tid, task, thread->since_ns, now_ns);

	thread->part_ns[KS_PART_THROTTLED] += throttled_ns;
	thread->part_ns[KS_PART_STEAL] += now_ns - thread->since_ns - throttled_ns;
	thread->since_ns = now_ns;
}

static __always_inline void switch_thread_in(struct ks_bpf_thread *thread,
					     struct task_struct___vcpu *task, uint32_t cpu,
					     uint64_t now_ns)
{
	if (!thread->has_event) {
		thread->part = KS_PART_STEAL;
		thread->wait.cpu = cpu;
	}
	end_thread_wait(thread, task, now_ns);
	change_part(thread, thread->part, KS_THREAD_RUNNING, now_ns);
}

static __always_inline void wake_thread(struct ks_bpf_thread *thread,
					struct task_struct___vcpu *task)
{
	/* A thread can be woken before it has left its CPU. */
	if (thread->part == KS_THREAD_RUNNING || thread->part == KS_PART_STEAL)
		return;
	change_part(thread, thread->has_event ? thread->part : KS_THREAD_SLEEPING, KS_PART_STEAL,
		    bpf_ktime_get_ns());
	thread->counts.wakeups++;
	start_wait(&thread->wait, task, cpu_of(task), thread->since_ns);
}

/* Returns false if there is no room. */
static __always_inline bool add_thread(struct task_struct___vcpu *task, int32_t pid)
{
	struct ks_bpf_thread thread;

	__builtin_memset(&thread, 0, sizeof(thread));
	thread.first_ns = thread.since_ns = bpf_ktime_get_ns();
	thread.pid = pid;
	thread.tid = BPF_CORE_READ(task, pid);
	thread.part = KS_PART_STEAL;
	thread.has_event = true;
	thread.counts.wakeups = 1;
	BPF_CORE_READ_INTO(&thread.comm, task, comm);
	start_wait(&thread.wait, task, cpu_of(task), thread.since_ns);
	*ks_bpf_tid_mark(&marks, thread.tid) = true;
	return bpf_map_update_elem(&threads, &thread.tid, &thread, BPF_NOEXIST) != -E2BIG;
}
