/*
 * KVM leaves a fault that needs I/O to a kworker of the same CPU. So a kworker that a vCPU wakes
 * within a fault stands for a missing page. It sleeps uninterruptibly while it waits for that page,
 * and in any other way once it is done.
 */
#include "analysis/vcpu/fault_workers.h"

#include "base/text.h"

#define UNINTERRUPTIBLE 2

static struct ks_tracked_task *task_of(const struct ks_vcpu_tracker *tracker, uint64_t tid)
{
	return ks_map_get(&tracker->tasks, (uint32_t)tid);
}

static void on_wake(struct ks_vcpu_tracker *tracker, const struct ks_tracked_task *waker,
		    struct ks_tracked_task *worker)
{
	if (!waker || !waker->vcpu || !waker->vcpu->state.in_fault || !worker ||
	    worker->faults_for || !ks_starts_with(worker->base.id.comm, "kworker/"))
		return;
	worker->faults_for = waker->base.id.tid;
	ks_vcpu_miss_page(&waker->vcpu->state, tracker->now_ns);
}

static void on_switch(const struct ks_vcpu_tracker *tracker, struct ks_tracked_task *worker,
		      uint64_t state)
{
	if (!worker || !worker->faults_for || !(state & KS_SLEEP_STATES) || state & UNINTERRUPTIBLE)
		return;

	const struct ks_tracked_task *owner = task_of(tracker, (uint32_t)worker->faults_for);

	worker->faults_for = 0;
	if (!owner || !owner->vcpu)
		return;

	struct ks_vcpu_state *vcpu = &owner->vcpu->state;

	/* A wake-up on another CPU is traced there, and later. */
	if (vcpu->sched == KS_SCHED_ASLEEP)
		ks_vcpu_hold(vcpu, &vcpu->slept, tracker->now_ns);
	ks_vcpu_get_page(vcpu, 0);
}

void ks_tracker_follow_fault_workers(struct ks_vcpu_tracker *tracker,
				     const struct ks_vcpu_event *event, const struct ks_event *ev)
{
	const struct ks_field *fields = event->fields;
	struct ks_span raw = ev->sample.raw;

	if (event->type == KS_ON_SWITCH)
		on_switch(tracker, task_of(tracker, ks_field_u64(&fields[KS_PREV_TID], raw)),
			  ks_field_u64(&fields[KS_PREV_STATE], raw));
	else if (event->type == KS_ON_WAKING || event->type == KS_ON_WAKEUP)
		on_wake(tracker, task_of(tracker, (uint32_t)ev->tid),
			task_of(tracker, ks_field_u64(&fields[KS_QUEUED_TID], raw)));
}
