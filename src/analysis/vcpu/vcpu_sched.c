#include "analysis/vcpu/vcpu_sched.h"

#include "analysis/vcpu/vmm_threads.h"

/* An unstable scheduler clock is kept within a tick of the true time. */
#define CLOCK_SLACK_NS (10 * KS_NS_PER_MS)

void ks_tracker_switch_cpu(struct ks_vcpu_tracker *tracker, int32_t number,
			   struct ks_tracked_task *task, uint64_t time_ns)
{
	struct ks_ledger_cpu *cpu = &tracker->ledger.cpus.items[number];

	/* The history is about to wrap, so charge long waits before their culprits are lost. */
	if (KS_UNLIKELY(cpu->history.count % (KS_HISTORY_SLICES - 1) == 0))
		ks_tracker_settle_waits(tracker, number, time_ns);
	ks_ledger_switch(&tracker->ledger, cpu, task ? &task->base : NULL, time_ns);
}

/* Notes that an event shows @tid to be running on CPU @number, and returns its task. */
static struct ks_tracked_task *running_task(struct ks_vcpu_tracker *tracker, int32_t number,
					    int32_t tid)
{
	struct ks_ledger_cpu *cpu = &tracker->ledger.cpus.items[number];

	if (KS_LIKELY(cpu->current && cpu->current->id.tid == tid))
		return (struct ks_tracked_task *)cpu->current;

	struct ks_tracked_task *task = ks_tracker_task(tracker, tid);

	/* With no switch since the start or the last gap, the task has been running all along. */
	if (cpu->current || cpu->is_unwatched)
		ks_tracker_switch_cpu(tracker, number, task, tracker->now_ns);
	else
		ks_timeslice_at(&cpu->history, cpu->history.count - 1)->task = cpu->current =
			&task->base;
	cpu->is_unwatched = false;
	return task;
}

/* If the vCPU is thought to run on another CPU, its switch-out there was missed. */
static void check_cpu(struct ks_tracked_vcpu *vcpu, int32_t cpu)
{
	if (KS_UNLIKELY(vcpu->cpu != cpu) && vcpu->state.sched == KS_SCHED_RUNNING)
		ks_vcpu_forget(&vcpu->state);
	vcpu->cpu = cpu;
}

static void switch_out(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu,
		       bool runnable)
{
	struct ks_tracked_vcpu *vcpu = task->vcpu;

	if (vcpu) {
		check_cpu(vcpu, cpu);
		ks_vcpu_switch_out(&vcpu->state, runnable, tracker->now_ns);
		ks_bitset_add(&tracker->waiting_vcpus, vcpu->index);
		vcpu->woken_ns = 0;
		vcpu->cpu_is_guess = false;
	}
	task->wait = (struct ks_wait){ cpu, .preempted = runnable };
	task->slept_ns = runnable ? 0 : tracker->now_ns;
	task->queued_ns = runnable ? tracker->now_ns : 0;
	task->ran_ns = 0;
}

static void switch_in(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu)
{
	struct ks_tracked_vcpu *vcpu = task->vcpu;

	ks_thread_switch_in(tracker, task, cpu);
	if (!vcpu || vcpu->cpu_is_guess)
		task->wait.cpu = cpu;
	task->ran_ns = tracker->now_ns;
	if (!vcpu)
		return;
	if (vcpu->woken_early && vcpu->state.sched == KS_SCHED_ASLEEP)
		ks_vcpu_wake(&vcpu->state, vcpu->woken_ns = vcpu->state.since_ns);
	if (vcpu->woken_ns && vcpu->state.sched == KS_SCHED_WAITING &&
	    ks_tracker_is_in_window(tracker))
		ks_histogram_add(&task->base.account->wakeup_ns, tracker->now_ns - vcpu->woken_ns);
	ks_vcpu_switch_in(&vcpu->state, tracker->now_ns);
	vcpu->cpu = cpu;
	vcpu->woken_ns = 0;
	vcpu->woken_early = false;
	tracker->switches_in++;
}

static void rename_task(struct ks_tracked_task *task, const struct ks_field *field,
			struct ks_span raw)
{
	struct ks_span comm = ks_field_bytes(field, raw);
	size_t len = KS_MIN(comm.len, KS_COMM_BYTES - 1);

	if (len && *comm.data) {
		memcpy(task->base.id.comm, comm.data, len);
		task->base.id.comm[len] = 0;
	}
}

void ks_tracker_on_switch(struct ks_vcpu_tracker *tracker, const struct ks_field *fields,
			  const struct ks_event *ev)
{
	struct ks_span raw = ev->sample.raw;
	struct ks_tracked_task *prev =
		running_task(tracker, ev->cpu, (int32_t)ks_field_u64(&fields[KS_PREV_TID], raw));
	struct ks_tracked_task *next =
		ks_tracker_task(tracker, (int32_t)ks_field_u64(&fields[KS_NEXT_TID], raw));
	uint64_t prev_state = ks_field_u64(&fields[KS_PREV_STATE], raw);

	if (ev->tid == prev->base.id.tid && !prev->vcpu)
		prev->base.id.pid = ev->pid;
	rename_task(prev, &fields[KS_PREV_COMM], raw);
	rename_task(next, &fields[KS_NEXT_COMM], raw);
	ks_thread_switch_out(tracker, prev, prev_state);
	switch_out(tracker, prev, ev->cpu, !(prev_state & KS_SLEEP_STATES));
	switch_in(tracker, next, ev->cpu);
	ks_tracker_switch_cpu(tracker, ev->cpu, next, tracker->now_ns);
}

static void on_wake(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu,
		    bool is_queued)
{
	struct ks_tracked_vcpu *vcpu = task->vcpu;

	if (!vcpu) {
		ks_thread_wake(tracker, task, cpu, is_queued);
		if (!task->queued_ns && !task->ran_ns) {
			task->queued_ns = tracker->now_ns;
			task->wait = (struct ks_wait){ .cpu = cpu };
		}
	} else if (ks_vcpu_wake(&vcpu->state, tracker->now_ns) ||
		   (vcpu->state.sched == KS_SCHED_WAITING && vcpu->cpu_is_guess)) {
		task->wait = (struct ks_wait){ .cpu = cpu };
		ks_bitset_add(&tracker->waiting_vcpus, vcpu->index);
		vcpu->woken_ns = vcpu->woken_ns ?: tracker->now_ns;
		vcpu->cpu_is_guess = !is_queued && !tracker->events.has[KS_ON_MIGRATE];
	} else {
		vcpu->woken_early = !is_queued;
	}
}

void ks_tracker_on_queue_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			       struct ks_span raw)
{
	uint64_t cpu = ks_field_u64(&event->fields[KS_QUEUED_CPU], raw);

	if (cpu >= KS_TRACKER_MAX_CPUS)
		return;

	struct ks_tracked_task *task =
		ks_tracker_task(tracker, (int32_t)ks_field_u64(&event->fields[KS_QUEUED_TID], raw));

	ks_ledger_add_cpus(&tracker->ledger, cpu);
	if (event->type != KS_ON_MIGRATE) {
		on_wake(tracker, task, (int32_t)cpu, event->type == KS_ON_WAKEUP);
	} else if (task->vcpu || task->thread) {
		if (task->vcpu)
			ks_tracker_settle_wait(task->vcpu, tracker->now_ns);
		else if (task->thread->part == KS_PART_STEAL)
			ks_thread_settle(tracker, task->thread, tracker->now_ns);
		task->wait = (struct ks_wait){ .cpu = (int32_t)cpu };
	}
}

void ks_tracker_on_timer(struct ks_vcpu_tracker *tracker, bool begins, const struct ks_event *ev)
{
	struct ks_ledger_cpu *cpu = &tracker->ledger.cpus.items[ev->cpu];

	cpu->wakes.in_timer = begins && tracker->events.has[KS_ON_TIMER_END];
	/* On a CPU that never switches, only the tick shows what runs. */
	if (KS_UNLIKELY(!cpu->current) && !cpu->is_unwatched && ev->tid >= 0)
		running_task(tracker, ev->cpu, ev->tid);
}

/* A recording of one process lacks the vCPU's switch-in, and may lack its wake-up too. */
static KS_NOINLINE void infer_switch_in(struct ks_vcpu_tracker *tracker,
					struct ks_tracked_vcpu *vcpu)
{
	/* Before its first event, the state that the recorder saw at the start is out of date. */
	if (!vcpu->state.since_ns) {
		ks_vcpu_forget(&vcpu->state);
		return;
	}
	ks_vcpu_switch_in(&vcpu->state, tracker->now_ns);
	tracker->missed_switches_in++;
}

struct ks_tracked_vcpu *ks_tracker_running_vcpu(struct ks_vcpu_tracker *tracker,
						const struct ks_event *ev)
{
	struct ks_tracked_task *task = running_task(tracker, ev->cpu, ev->tid);

	/* Where the clock stands still, a thread's end can be sorted ahead of its last events. */
	if (KS_UNLIKELY(!task->vcpu && task->exited_ns &&
			ev->time_ns < task->exited_ns + CLOCK_SLACK_NS))
		return NULL;
	if (KS_UNLIKELY(task->vcpu && task->base.id.pid != ev->pid))
		ks_tracker_end_vcpu(tracker, task->vcpu);

	struct ks_tracked_vcpu *vcpu = task->vcpu ?: ks_tracker_add_vcpu(tracker, task, ev->pid);

	check_cpu(vcpu, ev->cpu);
	if (KS_UNLIKELY(vcpu->state.sched > KS_SCHED_RUNNING))
		infer_switch_in(tracker, vcpu);
	return vcpu;
}

/* A vCPU that runs elsewhere is unaffected, but any other may have been woken or run there. */
void ks_tracker_on_gap(struct ks_vcpu_tracker *tracker, int32_t number)
{
	struct ks_ledger *ledger = &tracker->ledger;
	bool everywhere = (uint32_t)number >= KS_TRACKER_MAX_CPUS;

	if (!everywhere)
		ks_ledger_add_cpus(ledger, (size_t)number);

	uint64_t known_ns = everywhere ? 0 : ledger->cpus.items[number].last_event_ns;

	KS_VEC_FOR_EACH(item, &tracker->vcpus) {
		struct ks_vcpu_state *state = &(*item)->state;

		if (!everywhere && state->sched == KS_SCHED_RUNNING && (*item)->cpu != number)
			continue;
		ks_vcpu_settle(state, KS_MAX(known_ns, state->since_ns));
		ks_vcpu_forget(state);
		(*item)->woken_ns = 0;
		(*item)->wakes = (struct ks_wakes){ 0 };
	}
	KS_VEC_FOR_EACH(thread, &tracker->threads)
		if (everywhere || (*thread)->part != KS_THREAD_RUNNING ||
		    (*thread)->task->wait.cpu == number)
			ks_thread_forget(tracker, *thread, known_ns);
	for (int32_t at = 0; (size_t)at < ledger->cpus.len; at++) {
		struct ks_ledger_cpu *cpu = &ledger->cpus.items[at];

		if (!everywhere && at != number)
			continue;
		ks_tracker_switch_cpu(tracker, at, NULL, cpu->last_event_ns);
		ks_tracker_switch_cpu(tracker, at, NULL, tracker->now_ns);
		cpu->last_event_ns = tracker->now_ns;
		cpu->wakes = (struct ks_wake_cpu){ 0 };
	}
	tracker->gap_ns = tracker->now_ns;
}
