#include "analysis/vcpu_tracker.h"

#include <inttypes.h>

#include "analysis/vcpu_ledger.h"
#include "kvm/vcpu_events.h"
#include "kvm/vcpu_state.h"

#define MAX_CPUS 16384
/* Of prev_state. Above them is only the mark of a preemption, whose bit differs by release. */
#define SLEEP_STATES 0xff

struct task {
	struct ks_ledger_task books; /* first, as a CPU's history points to it */
	struct vcpu *vcpu;
	struct ks_wait wait; /* its latest */

	/* Its latest steps, or 0, which are gone through again should it prove to be a vCPU. */
	uint64_t born_ns, slept_ns, queued_ns, ran_ns;
};

struct vcpu {
	struct ks_vcpu_state state; /* first, for ks_vcpu_charge() */
	struct ks_ledger *ledger;
	struct task *task;
	struct ks_thread *thread;
	size_t index;	   /* in the tracker's list */
	int32_t cpu;	   /* where it runs */
	uint64_t woken_ns; /* 0 unless it waits after a wake-up */
	bool cpu_is_guess; /* of its wait */
	bool woken_early;  /* before it had left its CPU to sleep */
	bool exit_has_device;
};

struct ks_vcpu_tracker {
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_vcpu_events events;
	struct ks_vcpu_setup_chunk setup;
	struct ks_ledger ledger;
	struct ks_map tasks;	     /* by tid */
	KS_VEC(struct vcpu *) vcpus; /* those that have not ended */
	struct ks_arena arena;

	uint64_t now_ns; /* 0 before the first sample; it never runs backwards */
	uint64_t gap_ns; /* the end of the latest */
	uint64_t serials, placed_losses, booked_losses;
	uint64_t switches_in, missed_switches_in;
};

static void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
			   uint64_t to_ns)
{
	const struct vcpu *vcpu = (struct vcpu *)state;
	const struct task *task = vcpu->task;

	if (KS_UNLIKELY(part == KS_PART_STEAL))
		ks_ledger_book_wait(vcpu->ledger, &task->books, task->wait, from_ns, to_ns);
	else
		ks_ledger_book(vcpu->ledger, task->books.account, part, from_ns, to_ns);
}

/* ---- Threads, and which of them are vCPUs ---- */

static void name_vcpu(struct ks_vcpu_tracker *tracker, const struct vcpu *vcpu)
{
	struct ks_machines *machines = tracker->session->machines;
	struct ks_vcpu_account *account = vcpu->task->books.account;
	const struct ks_filter *filter = tracker->filter;
	const struct ks_ints *chosen = &tracker->setup.vm_pids;

	ks_account_name_vm(account, ks_machine_name(machines, vcpu->thread->process->vm));
	account->vcpu = vcpu->thread->vcpu;
	account->knows_throttling = tracker->ledger.watches_quotas;
	account->left_out = !ks_filter_takes_thread(filter, machines, vcpu->thread) ||
			    (chosen->len && !filter->pids.len && !filter->vms.len &&
			     !ks_ints_contain(chosen, account->vm_pid));
}

static void replay(const struct ks_vcpu_tracker *tracker, struct vcpu *vcpu)
{
	const struct task *task = vcpu->task;
	struct ks_vcpu_state *state = &vcpu->state;

	state->since_ns = task->born_ns;
	if (task->slept_ns > tracker->gap_ns)
		ks_vcpu_switch_out(state, false, task->slept_ns);
	if (task->queued_ns > tracker->gap_ns)
		ks_vcpu_wake(state, task->queued_ns);
	if (task->ran_ns > tracker->gap_ns)
		ks_vcpu_switch_in(state, task->ran_ns);
	if (task->born_ns > tracker->gap_ns)
		state->place = KS_PLACE_VMM;
}

static KS_NOINLINE struct vcpu *add_vcpu(struct ks_vcpu_tracker *tracker, struct task *task,
					 int32_t pid)
{
	struct ks_machines *machines = tracker->session->machines;
	struct ks_vcpu_account *account =
		ks_budget_account(&tracker->ledger.budget, ++tracker->serials);
	struct vcpu *vcpu = KS_NEW(struct vcpu);

	ks_machines_get(machines, pid);
	account->vm_pid = task->books.id.pid = pid;
	account->tid = task->books.id.tid;
	task->books.account = account;
	task->vcpu = vcpu;
	vcpu->ledger = &tracker->ledger;
	vcpu->task = task;
	vcpu->thread = ks_machine_thread(machines, machines->host, pid, account->tid);
	vcpu->cpu = task->wait.cpu;
	vcpu->index = tracker->vcpus.len;
	KS_VEC_PUSH(&tracker->vcpus, vcpu);
	name_vcpu(tracker, vcpu);
	replay(tracker, vcpu);
	return vcpu;
}

static void end_vcpu(struct ks_vcpu_tracker *tracker, struct vcpu *vcpu)
{
	struct vcpu *last = tracker->vcpus.items[--tracker->vcpus.len];
	struct task *task = vcpu->task;

	ks_vcpu_settle(&vcpu->state, tracker->now_ns);
	name_vcpu(tracker, vcpu);
	task->books.account->ended = true;
	*task = (struct task){ .books.id = task->books.id, .born_ns = tracker->now_ns };
	last->index = vcpu->index;
	tracker->vcpus.items[last->index] = last;
	free(vcpu);
}

/* A name such as "vcpu0" counts only in a process that is known to run a VM. */
static bool is_described_vcpu(const struct ks_thread *thread)
{
	return thread && thread->vcpu >= 0 && thread->process->vm && !thread->exited;
}

static KS_NOINLINE struct task *add_task(struct ks_vcpu_tracker *tracker, int32_t tid)
{
	const struct ks_thread *thread =
		ks_map_get(&tracker->session->machines->host->threads, (uint32_t)tid);
	struct task *task = KS_ARENA_NEW(&tracker->arena, struct task);

	task->books.id =
		(struct ks_host_task){ .pid = thread ? thread->process->pid : -1, .tid = tid };
	if (thread && thread->comm)
		memcpy(task->books.id.comm, thread->comm, strnlen(thread->comm, KS_COMM_BYTES - 1));
	ks_map_put(&tracker->tasks, (uint32_t)tid, task);
	if (tid > 0 && is_described_vcpu(thread))
		add_vcpu(tracker, task, thread->process->pid);
	return task;
}

static struct task *task_of(struct ks_vcpu_tracker *tracker, int32_t tid)
{
	return ks_map_get(&tracker->tasks, (uint32_t)tid) ?: add_task(tracker, tid);
}

/* ---- The scheduler ---- */

static bool is_in_window(const struct ks_vcpu_tracker *tracker)
{
	return tracker->now_ns >= tracker->ledger.from_ns &&
	       tracker->now_ns <= tracker->ledger.to_ns;
}

static void settle_wait(struct vcpu *vcpu, uint64_t now_ns)
{
	if (vcpu->state.sched == KS_SCHED_WAITING)
		ks_vcpu_close(&vcpu->state, KS_PART_STEAL, now_ns);
}

static void switch_cpu(struct ks_vcpu_tracker *tracker, int32_t number, struct task *task,
		       uint64_t time_ns)
{
	struct ks_ledger_cpu *cpu = &tracker->ledger.cpus.items[number];

	/* Waits that have lasted this long would soon lose their first culprits. */
	if (KS_UNLIKELY(cpu->history.count % (KS_HISTORY_SLICES - 1) == 0))
		KS_VEC_FOR_EACH(vcpu, &tracker->vcpus)
			if ((*vcpu)->task->wait.cpu == number)
				settle_wait(*vcpu, KS_MAX(time_ns, (*vcpu)->state.since_ns));
	ks_ledger_switch(&tracker->ledger, cpu, task ? &task->books : NULL, time_ns);
}

/* The task that an event shows to run on a CPU. */
static struct task *running_task(struct ks_vcpu_tracker *tracker, int32_t number, int32_t tid)
{
	struct ks_ledger_cpu *cpu = &tracker->ledger.cpus.items[number];

	if (KS_LIKELY(cpu->current && cpu->current->id.tid == tid))
		return (struct task *)cpu->current;

	struct task *task = task_of(tracker, tid);

	/* With no switch since the start or the last gap, it has been running all along. */
	if (cpu->current)
		switch_cpu(tracker, number, task, tracker->now_ns);
	else
		ks_slice_at(&cpu->history, cpu->history.count - 1)->task = cpu->current =
			&task->books;
	return task;
}

/* One that is thought to run elsewhere has left that CPU unseen. */
static void check_cpu(struct vcpu *vcpu, int32_t cpu)
{
	if (KS_UNLIKELY(vcpu->cpu != cpu) && vcpu->state.sched == KS_SCHED_RUNNING)
		ks_vcpu_forget(&vcpu->state);
	vcpu->cpu = cpu;
}

static void switch_out(struct ks_vcpu_tracker *tracker, struct task *task, int32_t cpu,
		       bool runnable)
{
	struct vcpu *vcpu = task->vcpu;

	if (vcpu) {
		check_cpu(vcpu, cpu);
		ks_vcpu_switch_out(&vcpu->state, runnable, tracker->now_ns);
		vcpu->woken_ns = 0;
		vcpu->cpu_is_guess = false;
	}
	task->wait = (struct ks_wait){ cpu, .preempted = runnable };
	task->slept_ns = runnable ? 0 : tracker->now_ns;
	task->queued_ns = runnable ? tracker->now_ns : 0;
	task->ran_ns = 0;
}

static void switch_in(struct ks_vcpu_tracker *tracker, struct task *task, int32_t cpu)
{
	struct vcpu *vcpu = task->vcpu;

	if (!vcpu || vcpu->cpu_is_guess)
		task->wait.cpu = cpu;
	task->ran_ns = tracker->now_ns;
	if (!vcpu)
		return;
	if (vcpu->woken_early && vcpu->state.sched == KS_SCHED_ASLEEP)
		ks_vcpu_wake(&vcpu->state, vcpu->woken_ns = vcpu->state.since_ns);
	if (vcpu->woken_ns && vcpu->state.sched == KS_SCHED_WAITING && is_in_window(tracker))
		ks_histogram_add(&task->books.account->wakeup_ns, tracker->now_ns - vcpu->woken_ns);
	ks_vcpu_switch_in(&vcpu->state, tracker->now_ns);
	vcpu->cpu = cpu;
	vcpu->woken_ns = 0;
	vcpu->woken_early = false;
	tracker->switches_in++;
}

static void rename_task(struct task *task, const struct ks_field *field, struct ks_span raw)
{
	struct ks_span comm = ks_field_bytes(field, raw);
	size_t len = KS_MIN(comm.len, KS_COMM_BYTES - 1);

	if (len && *comm.data) {
		memcpy(task->books.id.comm, comm.data, len);
		task->books.id.comm[len] = 0;
	}
}

static void on_switch(struct ks_vcpu_tracker *tracker, const struct ks_field *fields,
		      const struct ks_event *ev)
{
	struct ks_span raw = ev->sample.raw;
	struct task *prev =
		running_task(tracker, ev->cpu, (int32_t)ks_field_u64(&fields[KS_PREV_TID], raw));
	struct task *next = task_of(tracker, (int32_t)ks_field_u64(&fields[KS_NEXT_TID], raw));

	if (ev->tid == prev->books.id.tid && !prev->vcpu)
		prev->books.id.pid = ev->pid;
	rename_task(prev, &fields[KS_PREV_COMM], raw);
	rename_task(next, &fields[KS_NEXT_COMM], raw);
	switch_out(tracker, prev, ev->cpu,
		   !(ks_field_u64(&fields[KS_PREV_STATE], raw) & SLEEP_STATES));
	switch_in(tracker, next, ev->cpu);
	switch_cpu(tracker, ev->cpu, next, tracker->now_ns);
}

static void on_wake(struct ks_vcpu_tracker *tracker, struct task *task, int32_t cpu, bool is_queued)
{
	struct vcpu *vcpu = task->vcpu;

	if (!vcpu) {
		if (!task->queued_ns && !task->ran_ns) {
			task->queued_ns = tracker->now_ns;
			task->wait = (struct ks_wait){ .cpu = cpu };
		}
	} else if (ks_vcpu_wake(&vcpu->state, tracker->now_ns) ||
		   (vcpu->state.sched == KS_SCHED_WAITING && vcpu->cpu_is_guess)) {
		task->wait = (struct ks_wait){ .cpu = cpu };
		vcpu->woken_ns = vcpu->woken_ns ?: tracker->now_ns;
		vcpu->cpu_is_guess = !is_queued && !tracker->events.has[KS_ON_MIGRATE];
	} else {
		vcpu->woken_early = !is_queued;
	}
}

static void on_queue_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			   struct ks_span raw)
{
	uint64_t cpu = ks_field_u64(&event->fields[KS_QUEUED_CPU], raw);

	if (cpu >= MAX_CPUS)
		return;

	struct task *task =
		task_of(tracker, (int32_t)ks_field_u64(&event->fields[KS_QUEUED_TID], raw));

	ks_ledger_add_cpus(&tracker->ledger, cpu);
	if (event->type != KS_ON_MIGRATE) {
		on_wake(tracker, task, (int32_t)cpu, event->type == KS_ON_WAKEUP);
	} else if (task->vcpu) {
		settle_wait(task->vcpu, tracker->now_ns);
		task->wait = (struct ks_wait){ .cpu = (int32_t)cpu };
	}
}

/* ---- KVM ---- */

/* Its switch-in is missing from a recording of one process, and its wake-up may be too. */
static KS_NOINLINE void run_unannounced(struct ks_vcpu_tracker *tracker, struct vcpu *vcpu)
{
	/* It has had no event, so what the recorder saw of it beforehand is out of date. */
	if (!vcpu->state.since_ns) {
		ks_vcpu_forget(&vcpu->state);
		return;
	}
	ks_vcpu_switch_in(&vcpu->state, tracker->now_ns);
	tracker->missed_switches_in++;
}

static struct vcpu *running_vcpu(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	struct task *task = running_task(tracker, ev->cpu, ev->tid);

	if (KS_UNLIKELY(task->vcpu && task->books.id.pid != ev->pid))
		end_vcpu(tracker, task->vcpu);

	struct vcpu *vcpu = task->vcpu ?: add_vcpu(tracker, task, ev->pid);

	check_cpu(vcpu, ev->cpu);
	if (KS_UNLIKELY(vcpu->state.sched > KS_SCHED_RUNNING))
		run_unannounced(tracker, vcpu);
	return vcpu;
}

static void on_entry(struct ks_vcpu_tracker *tracker, struct vcpu *vcpu, const struct ks_field *id,
		     struct ks_span raw)
{
	struct ks_vcpu_state *state = &vcpu->state;

	if (KS_UNLIKELY(!vcpu->thread->vcpu_is_certain) && id->size) {
		vcpu->thread->vcpu = (int32_t)ks_field_u64(id, raw);
		vcpu->thread->vcpu_is_certain = true;
		name_vcpu(tracker, vcpu);
	}
	/* With no event for the end of a halt, all of the exit has to pass for polling. */
	if (KS_UNLIKELY(state->halt) && !tracker->events.has[KS_ON_HALT_END])
		ks_vcpu_settle(state, tracker->now_ns);
	ks_vcpu_enter_guest(state, tracker->now_ns);
}

static void on_kvm_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			 const struct ks_event *ev)
{
	struct vcpu *vcpu = running_vcpu(tracker, ev);
	struct ks_vcpu_counts *counts = &vcpu->task->books.account->counts;
	const struct ks_field *fields = event->fields;
	struct ks_span raw = ev->sample.raw;
	uint64_t now_ns = tracker->now_ns;

	if (event->type == KS_ON_ENTRY) {
		on_entry(tracker, vcpu, &fields[KS_ENTRY_VCPU], raw);
	} else if (event->type == KS_ON_EXIT) {
		ks_vcpu_exit_guest(&vcpu->state, ks_vcpu_event_halts(&tracker->events, event, raw),
				   now_ns);
		counts->exits += is_in_window(tracker);
		vcpu->exit_has_device = false;
	} else if (event->type == KS_ON_EXIT_TO_VMM) {
		ks_vcpu_exit_to_vmm(&vcpu->state, now_ns);
	} else if (event->type == KS_ON_HALT_END) {
		bool slept = ks_field_u64(&fields[KS_HALT_SLEPT], raw);
		uint64_t polled_ns = ks_vcpu_end_halt(
			&vcpu->state, ks_field_u64(&fields[KS_HALT_NS], raw), slept, now_ns);

		if (is_in_window(tracker))
			ks_vcpu_count_halt(counts, slept, polled_ns);
	} else if (!vcpu->exit_has_device && is_in_window(tracker)) {
		uint64_t address = ks_field_u64(&fields[KS_DEVICE_ADDRESS], raw);

		vcpu->exit_has_device = true;
		ks_device_vote_add(&counts->busiest,
				   event->type == KS_ON_PORT ? KS_DEVICE_PORT | address
							     : KS_DEVICE_PAGE(address),
				   1);
	}
}

/* ---- Gaps, and records that are no samples ---- */

/*
 * A CPU's ring has been full since its last event. A vCPU that runs on another CPU is unaffected,
 * but any other may have been woken there, or have run there. A @number of -1 is every CPU.
 */
static void on_gap(struct ks_vcpu_tracker *tracker, int32_t number)
{
	struct ks_ledger *ledger = &tracker->ledger;
	bool everywhere = (uint32_t)number >= MAX_CPUS;

	if (!everywhere)
		ks_ledger_add_cpus(ledger, (size_t)number);

	uint64_t known_ns = everywhere ? 0 : ledger->cpus.items[number].heard_ns;

	KS_VEC_FOR_EACH(item, &tracker->vcpus) {
		struct ks_vcpu_state *state = &(*item)->state;

		if (!everywhere && state->sched == KS_SCHED_RUNNING && (*item)->cpu != number)
			continue;
		ks_vcpu_settle(state, KS_MAX(known_ns, state->since_ns));
		ks_vcpu_forget(state);
		(*item)->woken_ns = 0;
	}
	for (int32_t at = 0; (size_t)at < ledger->cpus.len; at++) {
		struct ks_ledger_cpu *cpu = &ledger->cpus.items[at];

		if (!everywhere && at != number)
			continue;
		switch_cpu(tracker, at, NULL, cpu->heard_ns);
		switch_cpu(tracker, at, NULL, tracker->now_ns);
		cpu->heard_ns = tracker->now_ns;
	}
	tracker->gap_ns = tracker->now_ns;
}

static void on_asleep(struct ks_vcpu_tracker *tracker, struct ks_vcpu_asleep_chunk asleep)
{
	if (tracker->now_ns || asleep.pid <= 0 || asleep.tid <= 0)
		return;

	struct task *task = task_of(tracker, asleep.tid);
	struct vcpu *vcpu = task->vcpu ?: add_vcpu(tracker, task, asleep.pid);

	ks_vcpu_assume_asleep(&vcpu->state, asleep.halted);
}

static void on_chunk(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_ledger *ledger = &tracker->ledger;

	if (ev->chunk.kind == KS_CHUNK_VCPU_SETUP) {
		ks_vcpu_setup_get(&body, &tracker->setup);
		ledger->watches_quotas = tracker->setup.watches_quotas;
	} else if (ev->chunk.kind == KS_CHUNK_VCPU_ASLEEP) {
		on_asleep(tracker, ks_vcpu_asleep_get(&body));
	} else if (ev->chunk.kind == KS_CHUNK_VCPU_QUOTA) {
		struct ks_vcpu_quota_chunk quota = ks_vcpu_quota_get(&body);
		struct ks_ledger_task *task = &task_of(tracker, quota.tid)->books;

		task->group = ks_quota_group(&ledger->quotas, quota.group);
		task->quota_is_known = true;
	} else if (ev->chunk.kind == KS_CHUNK_THROTTLE) {
		ks_quotas_credit(&ledger->quotas, ks_throttle_get(&body));
	}
	if (body.failed)
		ks_warn(tracker->session->notes,
			"a kvmscope record is malformed; throttled time may pass for steal");
}

static void on_birth_or_death(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	struct task *task = task_of(tracker, ev->task.tid);

	if (task->vcpu) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		end_vcpu(tracker, task->vcpu);
	}
	if (ev->type == PERF_RECORD_FORK) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		*task = (struct task){ .books.id = { .pid = ev->task.pid, .tid = ev->task.tid },
				       .born_ns = tracker->now_ns };
	}
}

static KS_NOINLINE void add_other(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	if (ev->type == KS_RECORD_EVENT_UPDATE)
		on_chunk(tracker, ev);
	if (ev->type == PERF_RECORD_LOST)
		tracker->placed_losses += ev->lost;
	if (!tracker->now_ns)
		return;

	/* A record that cannot be decoded is as good as lost. */
	if (ev->type == PERF_RECORD_LOST || ev->type == KS_RECORD_UNDECODED) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		on_gap(tracker, ev->cpu);
	} else if ((ev->type == PERF_RECORD_FORK || ev->type == PERF_RECORD_EXIT) && ev->time_ns &&
		   !ks_event_guest_id(tracker->session->header, ev)) {
		on_birth_or_death(tracker, ev);
	}
}

static KS_NOINLINE void start_clock(struct ks_vcpu_tracker *tracker, uint64_t time_ns)
{
	struct ks_ledger *ledger = &tracker->ledger;

	ledger->from_ns = KS_MAX(time_ns, tracker->filter->time.from_ns);
	ledger->to_ns = tracker->filter->time.to_ns ?: UINT64_MAX;
	ledger->budget.start_ns = ledger->from_ns;
}

void ks_vcpu_tracker_add(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	if (KS_UNLIKELY(ev->type != PERF_RECORD_SAMPLE)) {
		add_other(tracker, ev);
		return;
	}
	if (KS_UNLIKELY((uint32_t)ev->cpu >= MAX_CPUS ||
			ev->attr->index >= tracker->events.by_attr.len))
		return;
	if (KS_UNLIKELY(!tracker->now_ns))
		start_clock(tracker, ev->time_ns);
	if (KS_UNLIKELY((size_t)ev->cpu >= tracker->ledger.cpus.len))
		ks_ledger_add_cpus(&tracker->ledger, (size_t)ev->cpu);
	tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
	tracker->ledger.cpus.items[ev->cpu].heard_ns = tracker->now_ns;

	const struct ks_vcpu_event *event = &tracker->events.by_attr.items[ev->attr->index];

	if (event->type == KS_ON_SWITCH)
		on_switch(tracker, event->fields, ev);
	else if (event->type > KS_ON_SWITCH)
		on_queue_event(tracker, event, ev->sample.raw);
	else if (event->type && ev->pid > 0 && ev->tid > 0)
		on_kvm_event(tracker, event, ev);
}

/* ---- The whole ---- */

int ks_vcpu_tracker_new(struct ks_session *session, const struct ks_filter *filter,
			struct ks_vcpu_sink sink, struct ks_vcpu_tracker **out,
			struct ks_error *err)
{
	KS_AUTO(ks_vcpu_tracker) tracker = KS_NEW(struct ks_vcpu_tracker);

	if (ks_vcpu_events_init(&tracker->events, session->header, err))
		return ks_error_prefix(err, "%s", ks_recording_name(session->recording));
	tracker->session = session;
	tracker->filter = filter;
	tracker->ledger.sink = sink;
	tracker->ledger.budget.arch = tracker->events.arch;
	ks_ledger_add_cpus(&tracker->ledger, 0);
	*out = KS_TAKE(tracker);
	return 0;
}

void ks_vcpu_tracker_free(struct ks_vcpu_tracker *tracker)
{
	if (!tracker)
		return;
	KS_VEC_FOR_EACH(vcpu, &tracker->vcpus)
		free(*vcpu);
	free(tracker->vcpus.items);
	ks_map_fini(&tracker->tasks);
	ks_arena_fini(&tracker->arena);
	ks_ledger_fini(&tracker->ledger);
	ks_ints_fini(&tracker->setup.vm_pids);
	ks_vcpu_events_fini(&tracker->events);
	free(tracker);
}

struct ks_budget *ks_vcpu_tracker_budget(struct ks_vcpu_tracker *tracker)
{
	return &tracker->ledger.budget;
}

/* Those that have had no event of KVM's. */
static void add_silent_vcpus(struct ks_vcpu_tracker *tracker)
{
	KS_VEC(const struct ks_thread *) silent = { 0 };

	/* Adding one can add its VMM's first thread to the map. */
	KS_MAP_FOR_EACH(slot, &tracker->session->machines->host->threads)
		if (is_described_vcpu(slot->value))
			KS_VEC_PUSH(&silent, slot->value);
	KS_VEC_FOR_EACH(thread, &silent) {
		struct task *task = task_of(tracker, (*thread)->tid);

		if (!task->vcpu && (*thread)->tid > 0)
			add_vcpu(tracker, task, (*thread)->process->pid);
	}
	free(silent.items);
}

void ks_vcpu_tracker_settle(struct ks_vcpu_tracker *tracker)
{
	uint64_t lost = ks_recording_stats(tracker->session->recording)->lost_events;
	struct ks_ledger *ledger = &tracker->ledger;

	add_silent_vcpus(tracker);
	KS_VEC_FOR_EACH(vcpu, &tracker->vcpus) {
		ks_vcpu_settle(&(*vcpu)->state, tracker->now_ns);
		name_vcpu(tracker, *vcpu);
	}
	KS_VEC_FOR_EACH(cpu, &ledger->cpus)
		ks_ledger_book_idle(ledger, cpu, tracker->now_ns);
	ledger->budget.end_ns =
		KS_MAX(KS_MIN(tracker->now_ns, ledger->to_ns), ledger->budget.start_ns);
	ledger->budget.lost_events += lost - tracker->booked_losses;
	tracker->booked_losses = lost;
}

static void note_missing_events(const struct ks_vcpu_tracker *tracker)
{
	const bool *has = tracker->events.has;
	struct ks_notes *notes = tracker->session->notes;

	if (tracker->missed_switches_in > tracker->switches_in / 10 + 2)
		ks_warn(notes,
			"%" PRIu64 " times a vCPU got a CPU unseen, so steal and its culprits are "
			"uncertain; record the scheduler's events on all CPUs, with -a",
			tracker->missed_switches_in);
	if (!has[KS_ON_WAKING] && !has[KS_ON_WAKEUP])
		ks_warn(notes, "with no sched_waking or sched_wakeup events, the wait after a "
			       "wake-up counts as sleep; `kvmscope vcpu record` records them");
	if (!has[KS_ON_EXIT_TO_VMM])
		ks_warn(notes, "with no kvm_userspace_exit events, the VMM's time counts as KVM's; "
			       "`kvmscope vcpu record` records them");
	if (!has[KS_ON_HALT_END])
		ks_warn(notes, "with no kvm_vcpu_wakeup events, handling a halt counts as polling; "
			       "`kvmscope vcpu record` records them");
}

void ks_vcpu_tracker_finish(struct ks_vcpu_tracker *tracker)
{
	/* A ring that stays full to the end never gets to say so. Only its total tells. */
	if (ks_recording_stats(tracker->session->recording)->lost_events > tracker->placed_losses)
		on_gap(tracker, -1);
	ks_vcpu_tracker_settle(tracker);
	note_missing_events(tracker);
}
