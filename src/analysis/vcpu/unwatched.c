#include "analysis/vcpu/unwatched.h"

#include <stdio.h>

#include "analysis/vcpu/vcpu_sched.h"
#include "perfdata/chunks/watch_chunks.h"

static bool add_cpu(struct ks_vcpu_tracker *tracker, int32_t number, const struct ks_cursor *body)
{
	if (body->failed || (uint32_t)number >= KS_TRACKER_MAX_CPUS)
		return false;
	ks_ledger_add_cpus(&tracker->ledger, (size_t)number);
	return true;
}

static uint64_t time_of(const struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	return KS_MAX(tracker->now_ns, ev->time_ns);
}

/* Only samples start the clock. */
static void pass_time(struct ks_vcpu_tracker *tracker, const struct ks_event *ev)
{
	if (tracker->now_ns)
		tracker->now_ns = time_of(tracker, ev);
}

static void on_unwatched(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
			 struct ks_cursor *body)
{
	int32_t cpu = ks_unwatched_chunk_get(body).cpu;

	if (!add_cpu(tracker, cpu, body))
		return;
	pass_time(tracker, ev);
	ks_tracker_switch_cpu(tracker, cpu, NULL, tracker->now_ns);
	tracker->ledger.cpus.items[cpu].is_unwatched = true;
}

static void on_watched(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
		       struct ks_cursor *body)
{
	struct ks_watched_chunk watched = ks_watched_chunk_get(body);

	if (!add_cpu(tracker, watched.cpu, body) || watched.tid < 0)
		return;

	struct ks_tracked_task *task = ks_tracker_task(tracker, watched.tid);

	snprintf(task->base.id.comm, sizeof(task->base.id.comm), "%s", watched.comm);
	pass_time(tracker, ev);
	ks_tracker_switch_cpu(tracker, watched.cpu, task, tracker->now_ns);
	tracker->ledger.cpus.items[watched.cpu].is_unwatched = false;
}

/* Where the span is cut by the window, the idle time is taken to be spread evenly over it. */
static void on_idle(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
		    struct ks_cursor *body)
{
	struct ks_unwatched_idle_chunk idle = ks_unwatched_idle_chunk_get(body);
	struct ks_ledger *ledger = &tracker->ledger;
	uint64_t from_ns = KS_MAX(ev->time_ns - KS_MIN(idle.span_ns, ev->time_ns), ledger->from_ns);
	uint64_t to_ns = KS_MIN(ev->time_ns, ledger->to_ns);

	if (!add_cpu(tracker, idle.cpu, body) || !tracker->now_ns || from_ns >= to_ns)
		return;

	double share = (double)KS_MIN(idle.idle_ns, idle.span_ns) / (double)idle.span_ns;

	ks_budget_add_idle(&ledger->budget, (size_t)idle.cpu,
			   (uint64_t)(share * (double)KS_MIN(to_ns - from_ns, INT64_MAX)));
}

/* Each thread is taken to begin now, as others do at the start of a recording. */
static void on_followed(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
			struct ks_cursor *body)
{
	int32_t pid = ks_followed_chunk_get(body).pid;

	KS_MAP_FOR_EACH(slot, &tracker->session->machines->host->threads) {
		const struct ks_thread *thread = slot->value;

		if (thread->process->pid != pid || thread->exited)
			continue;

		/* To add a vCPU's task could add to this map. */
		struct ks_tracked_task *task =
			thread->vcpu < 0 ? ks_tracker_task(tracker, thread->tid)
					 : ks_map_get(&tracker->tasks, (uint32_t)thread->tid);

		if (!task)
			continue;
		task->slept_ns = task->queued_ns = task->ran_ns = 0;
		task->forked_ns = time_of(tracker, ev);
	}
}

void ks_tracker_on_watch_chunk(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
			       struct ks_cursor *body)
{
	if (ev->chunk.kind == KS_CHUNK_UNWATCHED)
		on_unwatched(tracker, ev, body);
	else if (ev->chunk.kind == KS_CHUNK_WATCHED)
		on_watched(tracker, ev, body);
	else if (ev->chunk.kind == KS_CHUNK_UNWATCHED_IDLE)
		on_idle(tracker, ev, body);
	else if (ev->chunk.kind == KS_CHUNK_FOLLOWED)
		on_followed(tracker, ev, body);
}
