/*
 * events_sched.h - the part of events.bpf.c that writes the scheduler's events, as far as they bear
 * on a VM. docs/format.md says which those are.
 *
 * These may interrupt any other program, so they are on raw tracepoints, which the kernel does not
 * skip for that. They run with interrupts off, except for the timers of a soft interrupt.
 */
#pragma once
#include "capture/bpf/context.h"
#include "capture/bpf/events_ring.h"

/* A timer is kept this often, so that a reader sees time pass, and what a CPU runs. */
#define HEARTBEAT_NS 20000000

/* The first bytes of a task's name, as a little-endian word. */
#define NAME_KWORKER 0x2f72656b726f776b /* "kworker/" */
#define NAME_PIT 0x2f7469702d6d766b	/* "kvm-pit/" */
#define NAME_VHOST 0x2d74736f6876	/* "vhost-" */
#define VHOST_BYTES 0xffffffffffff

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_info___events {
	uint32_t cpu;
};

struct task_struct___events {
	struct thread_info___events thread_info;
	int pid, tgid, prio, exit_state;
	char comm[16];
};

struct hrtimer {
	void *function;
};
#pragma clang attribute pop

enum role {
	BYSTANDER,
	KWORKER, /* it may fetch a guest's page, or raise its interrupt */
	OF_VM,
};

enum { NO_TIMER, TIMER_IS_HELD, TIMER_IS_PUT };

struct ks_bpf_pids vmms;
static struct ks_bpf_pids runnable_threads; /* those that a CPU's watch counts */

static __always_inline uint64_t name_word(struct task_struct___events *task, const int index)
{
	return ((const uint64_t *)task->comm)[index];
}

static __always_inline void copy_name(uint64_t *to, struct task_struct___events *task)
{
	to[0] = name_word(task, 0);
	to[1] = name_word(task, 1);
}

static __always_inline enum role role_of(struct task_struct___events *task)
{
	uint64_t name = name_word(task, 0);

	if (ks_bpf_pids_have(&vmms, (uint32_t)task->tgid) || name == NAME_PIT ||
	    (name & VHOST_BYTES) == NAME_VHOST)
		return OF_VM;
	return name == NAME_KWORKER ? KWORKER : BYSTANDER;
}

/* Returns the running task and the kind of interrupt that it is in, for commit(). */
__noinline uint64_t source_in_context(void)
{
	uint32_t count = preempt_count(setup.preempt_count_from_rq);
	uint64_t flags = (count & hardirq_mask ? KS_BPF_IN_HARDIRQ : 0) |
			 (count & SERVING_SOFTIRQ ? KS_BPF_IN_SOFTIRQ : 0);

	return bpf_get_current_pid_tgid() | flags << KS_BPF_FLAGS_SHIFT;
}

/* The current process has just shown itself to be a VMM. */
__noinline int follow_vmm(void)
{
	struct ks_bpf_event_ring *ring = this_ring();

	if (ring && ks_bpf_pids_add(&vmms, bpf_get_current_pid_tgid() >> 32))
		put_mark(ring, KS_BPF_FOLLOWED, bpf_ktime_get_ns());
	return 0;
}

/* ---- Which CPUs are watched ---- */

__noinline int count_thread(uint32_t tid, uint32_t cpu, bool is_runnable)
{
	struct ks_bpf_event_ring *ring = ring_of(cpu);

	if (ring && (is_runnable ? ks_bpf_pids_add(&runnable_threads, tid)
				 : ks_bpf_pids_remove(&runnable_threads, tid)))
		__sync_fetch_and_add(&ring->watch.runnable, is_runnable ? 1 : -1);
	return 0;
}

static __always_inline void add_idle_time(struct ks_bpf_cpu_watch *watch, uint64_t now_ns)
{
	uint64_t since_ns = watch->since_ns;

	watch->since_ns = now_ns;
	if (!watch->current.tid && now_ns > since_ns)
		watch->idle_ns += now_ns - since_ns;
}

/* Returns whether the CPU was unwatched. A migration does this without that CPU's lock. */
static __always_inline bool resume_watch(struct ks_bpf_cpu_watch *watch, uint64_t now_ns)
{
	if (!watch->is_unwatched || !__sync_lock_test_and_set(&watch->is_unwatched, 0))
		return false;
	add_idle_time(watch, now_ns);
	return true;
}

/* A thread of a VM joins the queue of @cpu, so a reader has to know what it waits behind. */
__noinline int enqueue_thread(uint32_t tid, uint32_t cpu, uint64_t now_ns)
{
	struct ks_bpf_event_ring *theirs = ring_of(cpu);

	count_thread(tid, cpu, true);
	if (!theirs || !resume_watch(&theirs->watch, now_ns))
		return 0;

	struct ks_bpf_event_ring *ring = this_ring();
	struct ks_bpf_event *event = ring ? reserve(ring, sizeof(struct ks_bpf_watched)) : NULL;

	if (!event)
		return 0;

	struct ks_bpf_watched *body = (void *)(event + 1);

	*body = theirs->watch.current;
	body->cpu = (int32_t)cpu;
	commit(event, KS_BPF_WATCHED, 0, now_ns);
	return 0;
}

/* ---- Switches ---- */

static __always_inline void skip_switch(struct ks_bpf_event_ring *ring,
					struct task_struct___events *next, uint64_t now_ns)
{
	struct ks_bpf_cpu_watch *watch = &ring->watch;

	if (watch->is_unwatched)
		add_idle_time(watch, now_ns);
	else if (!put_mark(ring, KS_BPF_UNWATCHED, now_ns))
		return;
	watch->since_ns = now_ns;
	watch->current.tid = next->pid;
	copy_name(watch->current.comm, next);
	watch->is_unwatched = 1;
}

/* The verifier refuses the last argument before Linux 5.18, which leaves all this to perf_event. */
SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool is_preempted, struct task_struct___events *prev,
	     struct task_struct___events *next, unsigned int state)
{
	uint32_t cpu = bpf_get_smp_processor_id();
	struct ks_bpf_event_ring *ring = ring_of(cpu);

	if (!ring || !started)
		return 0;

	uint64_t now_ns = bpf_ktime_get_ns();
	enum role prev_role = role_of(prev), next_role = role_of(next);

	if (prev_role == OF_VM)
		count_thread(prev->pid, cpu, is_preempted || !state);
	if (next_role == OF_VM)
		count_thread(next->pid, cpu, true);
	if (!prev_role && !next_role && !ring->watch.runnable && !ring->watch.is_presumed) {
		skip_switch(ring, next, now_ns);
		return 0;
	}
	if (!next->pid)
		ring->watch.is_presumed = 0;
	resume_watch(&ring->watch, now_ns);

	struct ks_bpf_event *event = reserve(ring, sizeof(struct ks_bpf_switch));

	if (!event)
		return 0;

	struct ks_bpf_switch *body = (void *)(event + 1);

	copy_name(body->prev_comm, prev);
	copy_name(body->next_comm, next);
	body->prev_state = ks_bpf_reported_state(is_preempted, state | prev->exit_state);
	body->prev_pid = prev->pid;
	body->prev_prio = prev->prio;
	body->next_pid = next->pid;
	body->next_prio = next->prio;
	commit(event, KS_BPF_SWITCH, bpf_get_current_pid_tgid(), now_ns);
	return 0;
}

/* ---- Timers ---- */

__noinline int put_held_timer(void)
{
	struct ks_bpf_event_ring *ring = this_ring();
	struct ks_bpf_event *event = ring ? reserve(ring, sizeof(struct ks_bpf_timer)) : NULL;

	if (!event)
		return 0;

	struct ks_bpf_timer *body = (void *)(event + 1);

	*body = ring->timer.body;
	/* Older kernels pass the time by its address, which is negative. */
	if ((int64_t)body->now < 0)
		bpf_probe_read_kernel(&body->now, sizeof(body->now), (void *)body->now);
	ring->timer.state = TIMER_IS_PUT;
	ring->timer.last_put_ns = ring->timer.time_ns;
	commit(event, KS_BPF_TIMER, source_in_context(), ring->timer.time_ns);
	return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int BPF_PROG(on_timer, struct hrtimer *hrtimer, uint64_t now)
{
	struct ks_bpf_event_ring *ring = this_ring();

	if (!started && !hardirq_mask)
		find_hardirq_mask(setup.preempt_count_from_rq);
	if (!ring || !started)
		return 0;

	struct ks_bpf_held_timer *timer = &ring->timer;
	bool interrupts_one_that_is_put = timer->state == TIMER_IS_PUT;

	timer->time_ns = bpf_ktime_get_ns();
	timer->body = (struct ks_bpf_timer){ (uint64_t)hrtimer, now, (uint64_t)hrtimer->function };
	timer->state = TIMER_IS_HELD;
	if (interrupts_one_that_is_put || timer->time_ns - timer->last_put_ns >= HEARTBEAT_NS)
		put_held_timer();
	return 0;
}

SEC("tp_btf/hrtimer_expire_exit")
int BPF_PROG(on_timer_end, struct hrtimer *hrtimer)
{
	struct ks_bpf_event_ring *ring = this_ring();

	if (!ring)
		return 0;

	bool was_put = ring->timer.state == TIMER_IS_PUT;

	ring->timer.state = NO_TIMER;
	if (!was_put)
		return 0;

	uint64_t now_ns = bpf_ktime_get_ns();
	struct ks_bpf_event *event = reserve(ring, sizeof(uint64_t));

	if (!event)
		return 0;
	((struct ks_bpf_timer *)(event + 1))->hrtimer = (uint64_t)hrtimer;
	commit(event, KS_BPF_TIMER_END, source_in_context(), now_ns);
	return 0;
}

/* ---- Run queues ---- */

static __always_inline void put_queuing(uint64_t kind, struct task_struct___events *task,
					uint32_t cpu, uint64_t now_ns)
{
	struct ks_bpf_event_ring *ring = this_ring();

	if (!ring)
		return;
	if (kind == KS_BPF_WAKING && ring->timer.state == TIMER_IS_HELD)
		put_held_timer();

	struct ks_bpf_event *event = reserve(ring, sizeof(struct ks_bpf_queuing));

	if (!event)
		return;

	struct ks_bpf_queuing *body = (void *)(event + 1);

	copy_name(body->comm, task);
	body->pid = task->pid;
	body->prio = task->prio;
	body->target_cpu = (int32_t)cpu;
	body->orig_cpu = (int32_t)task->thread_info.cpu;
	commit(event, kind, source_in_context(), now_ns);
}

static __always_inline int put_wakeup(uint64_t kind, struct task_struct___events *task)
{
	enum role role = started ? role_of(task) : BYSTANDER;

	if (role == BYSTANDER)
		return 0;

	uint64_t now_ns = bpf_ktime_get_ns();

	if (role == OF_VM)
		enqueue_thread(task->pid, task->thread_info.cpu, now_ns);
	put_queuing(kind, task, task->thread_info.cpu, now_ns);
	return 0;
}

/* What a VM wakes may be a back end in another process. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct___events *task)
{
	if (started && (role_of(task) || ks_bpf_pids_have(&vmms, bpf_get_current_pid_tgid() >> 32)))
		put_queuing(KS_BPF_WAKING, task, task->thread_info.cpu, bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct___events *task)
{
	return put_wakeup(KS_BPF_WAKEUP, task);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_wakeup_new, struct task_struct___events *task)
{
	/* The pid may have been a VMM's. */
	if (task->pid == task->tgid)
		ks_bpf_pids_remove(&vmms, (uint32_t)task->tgid);
	return put_wakeup(KS_BPF_WAKEUP_NEW, task);
}

/* A task that migrates is runnable, or is about to be. */
SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_migrate, struct task_struct___events *task, uint32_t cpu)
{
	if (!started || role_of(task) != OF_VM)
		return 0;

	uint64_t now_ns = bpf_ktime_get_ns();

	count_thread(task->pid, task->thread_info.cpu, false);
	enqueue_thread(task->pid, cpu, now_ns);
	put_queuing(KS_BPF_MIGRATE, task, cpu, now_ns);
	return 0;
}
