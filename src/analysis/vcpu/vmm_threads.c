#include "analysis/vcpu/vmm_threads.h"

#include "machine/model/vcpu_names.h"

/* sched_switch reports this for TASK_UNINTERRUPTIBLE, and another for a kernel thread's rest. */
#define REPORTED_UNINTERRUPTIBLE 2

static bool runs_vm(const struct ks_vcpu_tracker *tracker, int32_t pid)
{
	const struct ks_process *process =
		ks_map_get(&tracker->session->machines->host->processes, (uint32_t)pid);

	return pid > 0 && process && process->vm;
}

/* Returns the pid of the VMM that @task works for, or 0. */
static int32_t vmm_of(const struct ks_vcpu_tracker *tracker, const struct ks_host_task *task)
{
	if (runs_vm(tracker, task->pid))
		return task->pid;
	if (KS_LIKELY(ks_waker_kind_of_name(task->comm) != KS_WAKER_VHOST))
		return 0;

	/* The name has the id of the thread that set vhost up, which need not be the VMM's first.
	 */
	int32_t tid = ks_vmm_pid_of_helper_name(task->comm);
	const struct ks_thread *owner =
		ks_map_get(&tracker->session->machines->host->threads, (uint32_t)tid);

	return owner && runs_vm(tracker, owner->process->pid) ? owner->process->pid : 0;
}

static void set_part(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		     enum ks_part part)
{
	thread->part = part;
	if (part == KS_PART_STEAL)
		ks_bitset_add(&tracker->waiting_threads, thread->index);
}

static KS_NOINLINE struct ks_tracked_thread *add_thread(struct ks_vcpu_tracker *tracker,
							struct ks_tracked_task *task, int32_t pid)
{
	struct ks_vcpu_account *account =
		ks_budget_thread_account(&tracker->ledger.budget, ++tracker->serials);
	const struct ks_tracked_task *leader = ks_map_get(&tracker->tasks, (uint32_t)pid);
	struct ks_tracked_thread *thread = task->thread = KS_NEW(struct ks_tracked_thread);
	uint64_t latest_ns = KS_MAX(task->slept_ns, KS_MAX(task->queued_ns, task->ran_ns));

	account->vm_pid = pid;
	account->vm_start_ns = leader ? leader->base.id.process_start_ns : 0;
	account->tid = task->base.id.tid;
	task->base.thread_account = account;
	*thread = (struct ks_tracked_thread){ task, tracker->threads.len, task->forked_ns,
					      KS_PART_UNKNOWN,
					      .has_event = latest_ns || tracker->gap_ns };
	KS_VEC_PUSH(&tracker->threads, thread);
	if (latest_ns > tracker->gap_ns) {
		ks_thread_settle(tracker, thread, latest_ns);
		set_part(tracker, thread,
			 task->ran_ns	   ? KS_THREAD_RUNNING
			 : task->queued_ns ? KS_PART_STEAL
					   : KS_THREAD_SLEEPING);
	}
	return thread;
}

struct ks_tracked_thread *ks_tracker_thread(struct ks_vcpu_tracker *tracker,
					    struct ks_tracked_task *task)
{
	if (task->thread || task->vcpu || task->base.id.tid <= 0 || task->exited_ns)
		return task->thread;

	int32_t pid = vmm_of(tracker, &task->base.id);

	return pid ? add_thread(tracker, task, pid) : NULL;
}

static void charge(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		   uint64_t time_ns)
{
	const struct ks_tracked_task *task = thread->task;

	if (time_ns <= thread->since_ns)
		return;
	if (thread->part == KS_PART_STEAL)
		ks_ledger_book_wait(&tracker->ledger, &task->base, task->wait,
				    KS_MAX(thread->since_ns, tracker->ledger.from_ns), time_ns);
	else
		ks_ledger_book(&tracker->ledger, task->base.thread_account, thread->part,
			       thread->since_ns, time_ns);
	thread->since_ns = time_ns;
}

/* A thread that was runnable at the start, and has had no event, runs unless another task does. */
static enum ks_part part_of_runnable(const struct ks_vcpu_tracker *tracker,
				     const struct ks_tracked_task *task)
{
	const struct ks_ledger_task *current = tracker->ledger.cpus.items[task->wait.cpu].current;

	return !current			? KS_PART_UNKNOWN
	       : current == &task->base ? KS_THREAD_RUNNING
					: KS_PART_STEAL;
}

void ks_thread_settle(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		      uint64_t time_ns)
{
	const struct ks_tracked_task *task = thread->task;
	struct ks_vcpu_account *account = task->base.thread_account;

	if (!thread->has_event && thread->was_runnable)
		set_part(tracker, thread, part_of_runnable(tracker, task));
	charge(tracker, thread, time_ns);
	memcpy(account->comm, task->base.id.comm, KS_COMM_BYTES);
	account->knows_throttling = tracker->ledger.watches_quotas;
}

void ks_thread_forget(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		      uint64_t known_ns)
{
	ks_thread_settle(tracker, thread, known_ns);
	thread->part = KS_PART_UNKNOWN;
	thread->has_event = true;
}

/* Ends a span that was @part if the events are right, and begins one of @next. */
static void change(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		   enum ks_part part, enum ks_part next)
{
	thread->part = part;
	charge(tracker, thread, tracker->now_ns);
	set_part(tracker, thread, next);
	thread->has_event = true;
}

/* Whether the thread's first event tells what it did before: perf may have traced only some CPUs.
 */
static bool is_first_event(const struct ks_vcpu_tracker *tracker,
			   const struct ks_tracked_thread *thread)
{
	return !thread->has_event && tracker->traces_whole_host;
}

void ks_thread_switch_out(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task,
			  uint64_t prev_state)
{
	struct ks_tracked_thread *thread = ks_tracker_thread(tracker, task);

	if (!thread)
		return;
	change(tracker, thread,
	       thread->part == KS_THREAD_RUNNING || is_first_event(tracker, thread)
		       ? KS_THREAD_RUNNING
		       : KS_PART_UNKNOWN,
	       !(prev_state & KS_SLEEP_STATES)	       ? KS_PART_STEAL
	       : prev_state & REPORTED_UNINTERRUPTIBLE ? KS_PART_BLOCKED
						       : KS_THREAD_SLEEPING);
	thread->is_guessed = false;
}

void ks_thread_switch_in(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu)
{
	struct ks_tracked_thread *thread = ks_tracker_thread(tracker, task);

	if (!thread)
		return;
	if (thread->is_guessed || !thread->has_event)
		task->wait.cpu = cpu;
	change(tracker, thread,
	       is_first_event(tracker, thread)	   ? KS_PART_STEAL
	       : thread->part == KS_THREAD_RUNNING ? KS_PART_UNKNOWN
						   : thread->part,
	       KS_THREAD_RUNNING);
}

void ks_thread_wake(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu,
		    bool is_queued)
{
	struct ks_tracked_thread *thread = ks_tracker_thread(tracker, task);

	/* A thread can be woken before it has left its CPU. */
	if (!thread || (thread->has_event &&
			(thread->part == KS_THREAD_RUNNING || thread->part == KS_PART_STEAL)))
		return;
	change(tracker, thread,
	       thread->has_event || thread->part == KS_PART_BLOCKED ? thread->part
								    : KS_THREAD_SLEEPING,
	       KS_PART_STEAL);
	task->wait = (struct ks_wait){ .cpu = cpu };
	thread->is_guessed = !is_queued && !tracker->events.has[KS_ON_MIGRATE];
	task->base.thread_account->thread.wakeups += ks_tracker_is_in_window(tracker);
}

void ks_tracker_describe_thread(struct ks_vcpu_tracker *tracker,
				struct ks_vmm_thread_chunk described)
{
	if (described.pid <= 0 || described.tid <= 0 || described.cpu >= KS_TRACKER_MAX_CPUS)
		return;

	struct ks_tracked_task *task = ks_tracker_task(tracker, described.tid);

	if (task->vcpu || task->exited_ns)
		return;

	struct ks_tracked_thread *thread = task->thread ?: add_thread(tracker, task, described.pid);

	if (thread->has_event)
		return;
	ks_ledger_add_cpus(&tracker->ledger, described.cpu);
	task->wait = (struct ks_wait){ .cpu = (int32_t)described.cpu };
	set_part(tracker, thread, ks_thread_part_of_state(described.state));
	thread->was_runnable = thread->part == KS_PART_STEAL;
}

void ks_tracker_end_vmm_thread(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task)
{
	struct ks_tracked_thread *thread = task->thread;

	if (!thread)
		return;

	struct ks_tracked_thread *last = tracker->threads.items[--tracker->threads.len];

	ks_thread_settle(tracker, thread, tracker->now_ns);
	KS_TAKE(task->base.thread_account)->ended = true;
	last->index = thread->index;
	tracker->threads.items[last->index] = last;
	ks_bitset_add(&tracker->waiting_threads, last->index);
	free(KS_TAKE(task->thread));
}
