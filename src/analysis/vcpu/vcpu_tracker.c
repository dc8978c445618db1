#include "analysis/vcpu/vcpu_tracker.h"

#include <inttypes.h>

#include "analysis/vcpu/fault_workers.h"
#include "analysis/vcpu/unwatched.h"
#include "analysis/vcpu/vcpu_sched.h"
#include "analysis/vcpu/vmm_threads.h"
#include "analysis/vcpu/wake_sources.h"
#include "machine/sweep.h"

/* ---- KVM ---- */

static void on_entry(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu,
		     const struct ks_field *id, struct ks_span raw)
{
	struct ks_vcpu_state *state = &vcpu->state;

	if (KS_UNLIKELY(!vcpu->thread->vcpu_is_certain) && id->size) {
		vcpu->thread->vcpu = (int32_t)ks_field_u64(id, raw);
		vcpu->thread->vcpu_is_certain = true;
		ks_tracker_name_vcpu(tracker, vcpu);
	}
	/* Without kvm_vcpu_wakeup events, the whole of a halt exit counts as polling. */
	if (KS_UNLIKELY(state->halt) && !tracker->events.has[KS_ON_HALT_END])
		ks_vcpu_settle(state, tracker->now_ns);
	ks_vcpu_enter_guest(state, tracker->now_ns);
}

static void on_kvm_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			 const struct ks_event *ev)
{
	struct ks_tracked_vcpu *vcpu = ks_tracker_running_vcpu(tracker, ev);

	if (KS_UNLIKELY(!vcpu))
		return;

	struct ks_vcpu_counts *counts = &vcpu->task->base.account->counts;
	const struct ks_field *fields = event->fields;
	struct ks_span raw = ev->sample.raw;
	uint64_t now_ns = tracker->now_ns;

	if (event->type == KS_ON_ENTRY) {
		on_entry(tracker, vcpu, &fields[KS_ENTRY_VCPU], raw);
	} else if (event->type == KS_ON_EXIT) {
		ks_vcpu_exit_guest(&vcpu->state, ks_vcpu_event_halts(&tracker->events, event, raw),
				   now_ns);
		counts->exits += ks_tracker_is_in_window(tracker);
		vcpu->exit_has_device = false;
	} else if (event->type == KS_ON_EXIT_TO_VMM) {
		ks_vcpu_exit_to_vmm(&vcpu->state, now_ns);
	} else if (event->type == KS_ON_HALT_END) {
		bool slept = ks_field_u64(&fields[KS_HALT_SLEPT], raw);
		uint64_t polled_ns = ks_vcpu_end_halt(
			&vcpu->state, ks_field_u64(&fields[KS_HALT_NS], raw), slept, now_ns);

		if (ks_tracker_is_in_window(tracker))
			ks_vcpu_count_halt(counts, slept, polled_ns);
	} else if (event->type == KS_ON_FAULT) {
		vcpu->state.in_fault = true;
	} else if (event->type == KS_ON_PAGE_MISSING) {
		ks_vcpu_miss_page(&vcpu->state, now_ns);
	} else if (event->type == KS_ON_PAGE_READY) {
		ks_vcpu_get_page(&vcpu->state, ks_field_u64(&fields[KS_PAGE_TOKEN], raw));
	} else if (!vcpu->exit_has_device && ks_tracker_is_in_window(tracker)) {
		uint64_t address = ks_field_u64(&fields[KS_DEVICE_ADDRESS], raw);

		vcpu->exit_has_device = true;
		/* AMD and arm64 report an access to a device as a fault first. */
		vcpu->state.in_fault = false;
		ks_device_vote_add(&counts->busiest,
				   event->type == KS_ON_PORT ? KS_DEVICE_PORT | address
							     : KS_DEVICE_PAGE(address),
				   1);
	}
	if (event->type == KS_ON_ENTRY ? ks_wakes_are_pending(&vcpu->wakes)
				       : event->type != KS_ON_EXIT)
		ks_tracker_follow_wakes(tracker, vcpu, event, raw);
}

/* ---- Records that are no samples ---- */

/*
 * The recorder looks again at the end. That tells a pause that still lasts from a halt. It also
 * shows a vCPU that its guest has not started or has turned off, whose sleep in KVM fires no event.
 */
static void correct_last_sleep(struct ks_vcpu_state *state, bool halted)
{
	if (!halted && ks_vcpu_was_called_out(state))
		state->halt = KS_HALT_NONE;
	else if (halted && state->sched == KS_SCHED_ASLEEP && !state->halt &&
		 !ks_vcpu_sleeps_for_memory(state))
		ks_vcpu_assume_asleep(state, true);
}

static void on_asleep(struct ks_vcpu_tracker *tracker, struct ks_vcpu_asleep_chunk asleep)
{
	if (asleep.pid <= 0 || asleep.tid <= 0)
		return;

	struct ks_tracked_task *task = ks_tracker_task(tracker, asleep.tid);

	if (tracker->now_ns) {
		if (task->vcpu)
			correct_last_sleep(&task->vcpu->state, asleep.halted);
		return;
	}

	struct ks_tracked_vcpu *vcpu = task->vcpu ?: ks_tracker_add_vcpu(tracker, task, asleep.pid);

	ks_vcpu_assume_asleep(&vcpu->state, asleep.halted);
}

static void on_chunk(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_ledger *ledger = &tracker->ledger;

	if (ev->chunk.kind == KS_CHUNK_VCPU_SETUP) {
		ks_vcpu_setup_get(&body, &tracker->setup);
		ledger->watches_quotas = tracker->setup.watches_quotas;
		tracker->traces_whole_host = true;
	} else if (ev->chunk.kind == KS_CHUNK_VMM_THREAD) {
		ks_tracker_describe_thread(tracker, ks_vmm_thread_chunk_get(&body));
	} else if (ev->chunk.kind == KS_CHUNK_VCPU_ASLEEP) {
		on_asleep(tracker, ks_vcpu_asleep_chunk_get(&body));
	} else if (ev->chunk.kind == KS_CHUNK_VCPU_QUOTA) {
		struct ks_vcpu_quota_chunk quota = ks_vcpu_quota_chunk_get(&body);
		struct ks_ledger_task *task = &ks_tracker_task(tracker, quota.tid)->base;

		task->group = ks_quota_group(&ledger->quotas, quota.group);
		task->quota_is_known = true;
	} else if (ev->chunk.kind == KS_CHUNK_THROTTLE) {
		ks_quotas_credit(&ledger->quotas, ks_throttle_chunk_get(&body));
	} else {
		ks_tracker_on_watch_chunk(tracker, ev, &body);
	}
	if (body.failed)
		ks_warn(tracker->session->notes,
			"a kvmscope record is malformed; throttled time may be shown as steal");
}

static KS_NOINLINE void add_other(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	if (ev->type == KS_RECORD_EVENT_UPDATE)
		on_chunk(tracker, ev);
	if (ev->type == PERF_RECORD_LOST)
		tracker->located_losses += ev->lost;
	/* Only exports need the history, and in a session without end it would only grow. */
	if (!tracker->session->machines->is_live)
		ks_task_history_add(&tracker->history, tracker->session->header, ev);
	if (!tracker->now_ns)
		return;

	/* A record that cannot be decoded is treated as lost. */
	if (ev->type == PERF_RECORD_LOST || ev->type == KS_RECORD_UNDECODED) {
		tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
		ks_tracker_on_gap(tracker, ev->cpu);
	} else if ((ev->type == PERF_RECORD_FORK || ev->type == PERF_RECORD_EXIT) && ev->time_ns &&
		   !ks_event_guest_id(tracker->session->header, ev)) {
		ks_tracker_on_fork_or_exit(tracker, ev);
	}
}

static KS_NOINLINE void start_clock(struct ks_vcpu_tracker *tracker, uint64_t time_ns)
{
	struct ks_ledger *ledger = &tracker->ledger;

	ledger->from_ns = KS_MAX(time_ns, tracker->filter->time.from_ns);
	ledger->to_ns = tracker->filter->time.to_ns ?: UINT64_MAX;
	ledger->budget.start_ns = ledger->from_ns;
}

static void on_host_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			  const struct ks_event *ev)
{
	if (event->type == KS_ON_TIMER || event->type == KS_ON_TIMER_END) {
		ks_tracker_on_timer(tracker, event->type == KS_ON_TIMER, ev);
		return;
	}
	if (event->type == KS_ON_RAISE) {
		ks_tracker_on_raise(tracker, event, ev);
		return;
	}
	if (event->type == KS_ON_WAKING)
		ks_tracker_on_waking(tracker, event, ev);
	if (event->type == KS_ON_SWITCH)
		ks_tracker_on_switch(tracker, event->fields, ev);
	/* The kernel starts to count a wait at sched_wakeup. */
	else if (event->type != KS_ON_WAKING || !tracker->events.has_sched_wakeup)
		ks_tracker_on_queue_event(tracker, event, ev->sample.raw);
	if (ks_tracker_needs_fault_workers(tracker))
		ks_tracker_follow_fault_workers(tracker, event, ev);
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_vcpu_tracker *tracker = context;

	if (KS_UNLIKELY(ev->type != PERF_RECORD_SAMPLE)) {
		add_other(tracker, ev);
		return;
	}
	if (KS_UNLIKELY((uint32_t)ev->cpu >= KS_TRACKER_MAX_CPUS ||
			ev->attr->index >= tracker->events.by_attr.len))
		return;
	if (KS_UNLIKELY(!tracker->now_ns))
		start_clock(tracker, ev->time_ns);
	if (KS_UNLIKELY((size_t)ev->cpu >= tracker->ledger.cpus.len))
		ks_ledger_add_cpus(&tracker->ledger, (size_t)ev->cpu);
	tracker->now_ns = KS_MAX(tracker->now_ns, ev->time_ns);
	tracker->ledger.cpus.items[ev->cpu].last_event_ns = tracker->now_ns;

	const struct ks_vcpu_event *event = &tracker->events.by_attr.items[ev->attr->index];

	if (event->type >= KS_ON_SWITCH)
		on_host_event(tracker, event, ev);
	else if (event->type && ev->pid > 0 && ev->tid > 0)
		on_kvm_event(tracker, event, ev);
}

/* ---- The whole ---- */

int ks_vcpu_tracker_new(struct ks_session *session, const struct ks_filter *filter,
			struct ks_vcpu_tracker **out, struct ks_error *err)
{
	KS_AUTO(ks_vcpu_tracker) tracker = KS_NEW(struct ks_vcpu_tracker);
	const bool *has = tracker->events.has;

	if (ks_vcpu_events_init(&tracker->events, session->header, err))
		return ks_error_prefix(err, "%s", ks_recording_name(session->recording));
	tracker->session = session;
	tracker->filter = filter;
	tracker->ledger.budget.arch = tracker->events.arch;
	tracker->ledger.budget.knows_wakes = has[KS_ON_WAKING] && has[KS_ON_HALT_END];
	tracker->ledger.budget.knows_io =
		has[KS_ON_WAKING] && has[KS_ON_MMIO] && has[KS_ON_EXIT_TO_VMM];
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
	KS_VEC_FOR_EACH(thread, &tracker->threads)
		free(*thread);
	free(tracker->threads.items);
	ks_bitset_fini(&tracker->waiting_vcpus);
	ks_bitset_fini(&tracker->waiting_threads);
	KS_MAP_FOR_EACH(slot, &tracker->doorbells)
		free(slot->value);
	ks_map_fini(&tracker->doorbells);
	KS_MAP_FOR_EACH(slot, &tracker->tasks)
		free(slot->value);
	ks_map_fini(&tracker->tasks);
	ks_task_history_fini(&tracker->history);
	ks_ledger_fini(&tracker->ledger);
	ks_ints_fini(&tracker->setup.vm_pids);
	ks_vcpu_events_fini(&tracker->events);
	free(tracker);
}

bool ks_vcpu_tracker_chooses_vms(const struct ks_vcpu_tracker *tracker)
{
	return ks_filter_selects_vms(tracker->filter) || tracker->setup.vm_pids.len;
}

bool ks_vcpu_tracker_takes(const struct ks_vcpu_tracker *tracker, const struct ks_thread *thread)
{
	return ks_tracker_takes(tracker, thread);
}

void ks_vcpu_tracker_set_sink(struct ks_vcpu_tracker *tracker, struct ks_vcpu_sink sink)
{
	tracker->ledger.sink = sink;
}

void ks_vcpu_tracker_end_thread(struct ks_vcpu_tracker *tracker, int32_t tid)
{
	struct ks_tracked_task *task = ks_tracker_task(tracker, tid);
	struct ks_tracked_vcpu *vcpu = task->vcpu;

	ks_tracker_end_vmm_thread(tracker, task);
	if (!vcpu)
		return;
	ks_machines_end_thread(tracker->session->machines, vcpu->thread);
	ks_tracker_end_vcpu(tracker, vcpu);
}

struct ks_budget *ks_vcpu_tracker_budget(struct ks_vcpu_tracker *tracker)
{
	return &tracker->ledger.budget;
}

const struct ks_task_history *ks_vcpu_tracker_history(const struct ks_vcpu_tracker *tracker)
{
	return &tracker->history;
}

struct ks_vcpu_view ks_vcpu_tracker_view(const struct ks_vcpu_tracker *tracker, int32_t tid)
{
	const struct ks_tracked_task *task = ks_map_get(&tracker->tasks, (uint32_t)tid);

	if (!task || !task->vcpu)
		return (struct ks_vcpu_view){ 0 };
	return (struct ks_vcpu_view){ task->base.account, &task->vcpu->state };
}

void ks_vcpu_tracker_settle(struct ks_vcpu_tracker *tracker)
{
	uint64_t lost = ks_recording_stats(tracker->session->recording)->lost_events;
	struct ks_ledger *ledger = &tracker->ledger;

	ks_tracker_add_eventless_vcpus(tracker);
	KS_VEC_FOR_EACH(vcpu, &tracker->vcpus) {
		ks_vcpu_settle(&(*vcpu)->state, tracker->now_ns);
		ks_tracker_settle_io(*vcpu);
		ks_tracker_name_vcpu(tracker, *vcpu);
	}
	KS_VEC_FOR_EACH(thread, &tracker->threads)
		ks_thread_settle(tracker, *thread, tracker->now_ns);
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
	/* A ring that stays full to the end writes no LOST record. Only the total shows it. */
	if (ks_recording_stats(tracker->session->recording)->lost_events > tracker->located_losses)
		ks_tracker_on_gap(tracker, -1);
	ks_vcpu_tracker_settle(tracker);
	note_missing_events(tracker);
	tracker->has_finished = true;
}

bool ks_vcpu_tracker_has_finished(const struct ks_vcpu_tracker *tracker)
{
	return tracker->has_finished;
}

static void list_recent_tasks(const struct ks_ledger *ledger, struct ks_map *recent)
{
	KS_VEC_FOR_EACH(cpu, &ledger->cpus)
		KS_VEC_FOR_EACH(slice, &cpu->history.ring)
			if (slice->task)
				ks_map_put(recent, (uintptr_t)slice->task, slice->task);
}

/* Frees the tasks whose threads an earlier sweep has freed, unless a CPU's history has them. */
static void on_sweep(void *context, struct ks_sweep *sweep)
{
	struct ks_vcpu_tracker *tracker = context;
	KS_SCOPED(ks_map) recent = { 0 };
	KS_SCOPED(ks_map) groups = { 0 };
	KS_SCOPED(ks_map) before = tracker->tasks;

	list_recent_tasks(&tracker->ledger, &recent);
	tracker->tasks = (struct ks_map){ 0 };
	KS_MAP_FOR_EACH(slot, &before) {
		struct ks_tracked_task *task = slot->value;

		if (!task->vcpu && !task->thread && !ks_map_get(&recent, (uintptr_t)task) &&
		    !ks_map_get(&sweep->machines->host->threads, slot->key)) {
			free(task);
			continue;
		}
		ks_map_put(&tracker->tasks, slot->key, task);
		if (task->vcpu)
			ks_sweep_keep_thread(sweep, task->vcpu->thread);
		if (task->base.group)
			ks_map_put(&groups, (uintptr_t)task->base.group, task);
	}
	ks_quotas_keep_only(&tracker->ledger.quotas, &groups);
	ks_tracker_sweep_doorbells(tracker);
}

struct ks_observer ks_vcpu_tracker_observer(struct ks_vcpu_tracker *tracker)
{
	return (struct ks_observer){ on_event, on_sweep, .context = tracker };
}
