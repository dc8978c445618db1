#include "analysis/vcpu/vcpu_threads.h"

#include "analysis/vcpu/vmm_threads.h"
#include "analysis/vcpu/wake_sources.h"

bool ks_tracker_takes(const struct ks_vcpu_tracker *tracker, const struct ks_thread *thread)
{
	const struct ks_filter *filter = tracker->filter;
	const struct ks_ints *chosen = &tracker->setup.vm_pids;

	return ks_filter_takes_thread(filter, tracker->session->machines, thread) &&
	       (!chosen->len || filter->pids.len || filter->vms.len ||
		ks_ints_contain(chosen, thread->process->pid));
}

void ks_tracker_name_vcpu(struct ks_vcpu_tracker *tracker, const struct ks_tracked_vcpu *vcpu)
{
	struct ks_machines *machines = tracker->session->machines;
	struct ks_vcpu_account *account = vcpu->task->base.account;

	ks_account_name_vm(account, ks_machine_name(machines, vcpu->thread->process->vm));
	account->vcpu = vcpu->thread->vcpu;
	account->knows_throttling = tracker->ledger.watches_quotas;
	account->left_out = !ks_tracker_takes(tracker, vcpu->thread);
}

static void replay(const struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu)
{
	const struct ks_tracked_task *task = vcpu->task;
	struct ks_vcpu_state *state = &vcpu->state;

	state->since_ns = task->forked_ns;
	if (task->slept_ns > tracker->gap_ns)
		ks_vcpu_switch_out(state, false, task->slept_ns);
	if (task->queued_ns > tracker->gap_ns)
		ks_vcpu_wake(state, task->queued_ns);
	if (task->ran_ns > tracker->gap_ns)
		ks_vcpu_switch_in(state, task->ran_ns);
	if (task->forked_ns > tracker->gap_ns)
		state->place = KS_PLACE_VMM;
}

struct ks_tracked_vcpu *ks_tracker_add_vcpu(struct ks_vcpu_tracker *tracker,
					    struct ks_tracked_task *task, int32_t pid)
{
	struct ks_machines *machines = tracker->session->machines;
	struct ks_vcpu_account *account =
		ks_budget_account(&tracker->ledger.budget, ++tracker->serials);
	struct ks_tracked_vcpu *vcpu = KS_NEW(struct ks_tracked_vcpu);
	const struct ks_tracked_task *leader = ks_map_get(&tracker->tasks, (uint32_t)pid);

	ks_machines_get(machines, pid);
	ks_tracker_end_vmm_thread(tracker, task);
	/* The record of this thread's birth may have been lost. */
	if (leader)
		task->base.id.process_start_ns = leader->base.id.process_start_ns;
	account->vm_start_ns = task->base.id.process_start_ns;
	account->vm_pid = task->base.id.pid = pid;
	account->tid = task->base.id.tid;
	task->base.account = account;
	task->vcpu = vcpu;
	vcpu->ledger = &tracker->ledger;
	vcpu->task = task;
	vcpu->thread = ks_machine_thread(machines, machines->host, pid, account->tid);
	vcpu->cpu = task->wait.cpu;
	vcpu->index = tracker->vcpus.len;
	KS_VEC_PUSH(&tracker->vcpus, vcpu);
	ks_tracker_name_vcpu(tracker, vcpu);
	replay(tracker, vcpu);
	ks_bitset_add(&tracker->waiting_vcpus, vcpu->index);
	return vcpu;
}

void ks_tracker_settle_waits(struct ks_vcpu_tracker *tracker, int32_t number, uint64_t time_ns)
{
	struct ks_bitset *waiting = &tracker->waiting_vcpus;

	for (size_t at = 0; (at = ks_bitset_next(waiting, at)) < tracker->vcpus.len; at++) {
		struct ks_tracked_vcpu *vcpu = tracker->vcpus.items[at];

		if (vcpu->state.sched != KS_SCHED_WAITING)
			ks_bitset_remove(waiting, at);
		else if (vcpu->task->wait.cpu == number)
			ks_tracker_settle_wait(vcpu, KS_MAX(time_ns, vcpu->state.since_ns));
	}
	waiting = &tracker->waiting_threads;
	for (size_t at = 0; (at = ks_bitset_next(waiting, at)) < tracker->threads.len; at++) {
		struct ks_tracked_thread *thread = tracker->threads.items[at];

		if (thread->part != KS_PART_STEAL)
			ks_bitset_remove(waiting, at);
		else if (thread->task->wait.cpu == number)
			ks_thread_settle(tracker, thread, time_ns);
	}
}

void ks_tracker_end_vcpu(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu)
{
	struct ks_tracked_vcpu *last = tracker->vcpus.items[--tracker->vcpus.len];
	struct ks_tracked_task *task = vcpu->task;

	ks_vcpu_settle(&vcpu->state, tracker->now_ns);
	ks_tracker_settle_io(vcpu);
	/* The tid may be reused before the vCPUs that wait behind this one run, so blame it now. */
	ks_tracker_settle_waits(tracker, vcpu->cpu, tracker->now_ns);
	ks_tracker_name_vcpu(tracker, vcpu);
	task->base.account->ended = true;
	*task = (struct ks_tracked_task){ .base.id = task->base.id, .forked_ns = tracker->now_ns };
	last->index = vcpu->index;
	tracker->vcpus.items[last->index] = last;
	ks_bitset_add(&tracker->waiting_vcpus, last->index);
	free(vcpu);
}

/* A name such as "vcpu0" counts only in a process that is known to run a VM. */
static bool is_described_vcpu(const struct ks_thread *thread)
{
	return thread && thread->vcpu >= 0 && thread->process->vm && !thread->exited;
}

struct ks_tracked_task *ks_tracker_add_task(struct ks_vcpu_tracker *tracker, int32_t tid)
{
	const struct ks_thread *thread =
		ks_map_get(&tracker->session->machines->host->threads, (uint32_t)tid);
	struct ks_tracked_task *task = KS_NEW(struct ks_tracked_task);

	task->base.id =
		(struct ks_host_task){ .pid = thread ? thread->process->pid : -1, .tid = tid };
	if (thread && thread->comm)
		memcpy(task->base.id.comm, thread->comm, strnlen(thread->comm, KS_COMM_BYTES - 1));
	ks_map_put(&tracker->tasks, (uint32_t)tid, task);
	if (tid > 0 && is_described_vcpu(thread))
		ks_tracker_add_vcpu(tracker, task, thread->process->pid);
	return task;
}

void ks_tracker_add_eventless_vcpus(struct ks_vcpu_tracker *tracker)
{
	KS_VEC(const struct ks_thread *) eventless = { 0 };

	/* Collect them first, because adding a vCPU can add its VMM's leader to this map. */
	KS_MAP_FOR_EACH(slot, &tracker->session->machines->host->threads)
		if (is_described_vcpu(slot->value))
			KS_VEC_PUSH(&eventless, slot->value);
	KS_VEC_FOR_EACH(thread, &eventless) {
		struct ks_tracked_task *task = ks_tracker_task(tracker, (*thread)->tid);

		if (!task->vcpu && (*thread)->tid > 0)
			ks_tracker_add_vcpu(tracker, task, (*thread)->process->pid);
	}
	free(eventless.items);
}

void ks_tracker_on_fork_or_exit(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	struct ks_tracked_task *task = ks_tracker_task(tracker, ev->task.tid);

	if (task->vcpu) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		ks_tracker_end_vcpu(tracker, task->vcpu);
	}
	if (task->thread) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		ks_tracker_end_vmm_thread(tracker, task);
	}
	task->exited_ns = KS_MAX(tracker->now_ns, ev->time_ns);
	if (ev->type == PERF_RECORD_FORK) {
		struct ks_host_task id = { .pid = ev->task.pid, .tid = ev->task.tid };
		const struct ks_tracked_task *parent =
			ks_map_get(&tracker->tasks, (uint32_t)ev->task.parent_tid);

		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		if (id.pid == id.tid)
			id.process_start_ns = tracker->now_ns;
		else if (parent)
			id.process_start_ns = parent->base.id.process_start_ns;
		*task = (struct ks_tracked_task){ .base.id = id, .forked_ns = tracker->now_ns };
		/* A thread starts in its parent's cgroup, and may end before the recorder sees it.
		 */
		if (parent && parent->thread && id.pid != id.tid)
			task->base.group = parent->base.group;
	}
}
