/*
 * vcpu_threads.h - the host threads that a vCPU tracker knows, and which of them are vCPUs.
 * Private to the tracker: vcpu_sched.c builds on this file, and vcpu_tracker.c on both.
 */
#pragma once
#include "analysis/vcpu/task_history.h"
#include "analysis/vcpu/vcpu_ledger.h"
#include "base/bitset.h"
#include "kvm/vcpu/transitions.h"
#include "kvm/vcpu/vcpu_events.h"
#include "machine/session.h"

#define KS_TRACKER_MAX_CPUS 16384

struct ks_tracked_task {
	struct ks_ledger_task base; /* first, as a CPU's history points to it */
	struct ks_tracked_vcpu *vcpu;
	struct ks_tracked_thread *thread; /* NULL unless it works for a VM, and is no vCPU */
	struct ks_wait wait;		  /* its latest wait */

	/* The latest transitions, or 0. They are replayed if the task proves to be a vCPU. */
	uint64_t forked_ns, slept_ns, queued_ns, ran_ns;
	uint64_t exited_ns; /* 0 while it lives */
	int32_t faults_for; /* the vCPU thread whose page it seems to fetch, or 0 */
};

struct ks_tracked_vcpu {
	struct ks_vcpu_state state; /* first, for ks_vcpu_charge() */
	struct ks_ledger *ledger;
	struct ks_tracked_task *task;
	struct ks_thread *thread;
	size_t index;	   /* in the tracker's list */
	int32_t cpu;	   /* where it runs */
	uint64_t woken_ns; /* 0 unless it waits after a wake-up */
	bool cpu_is_guess; /* task->wait.cpu is uncertain */
	bool woken_early;  /* woken before it had left its CPU to sleep */
	bool exit_has_device;

	struct ks_wakes wakes;
	struct ks_host_task waker; /* the latest device thread that woke it */
	/* Totals that a restart of the budget leaves alone. */
	uint64_t idle_ns, io_ns, booked_io_ns;
};

struct ks_vcpu_tracker {
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_vcpu_events events;
	struct ks_vcpu_setup_chunk setup;
	struct ks_ledger ledger;
	struct ks_task_history history;
	struct ks_map tasks;			    /* by tid */
	KS_VEC(struct ks_tracked_vcpu *) vcpus;	    /* those that have not ended */
	KS_VEC(struct ks_tracked_thread *) threads; /* likewise */
	struct ks_map doorbells;		    /* by the VMM's pid */
	bool traces_whole_host;			    /* false if that is not known */
	bool has_finished;

	/* Indexes of the two lists. They include all that wait for a CPU, and may include others.
	 */
	struct ks_bitset waiting_vcpus, waiting_threads;

	uint64_t now_ns; /* 0 before the first sample; it never runs backwards */
	uint64_t gap_ns; /* when the latest loss of events ended */
	uint64_t serials, located_losses, booked_losses;
	uint64_t switches_in, missed_switches_in;
};

static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns)
{
	struct ks_tracked_vcpu *vcpu = (struct ks_tracked_vcpu *)state;
	const struct ks_tracked_task *task = vcpu->task;

	if (KS_UNLIKELY(part == KS_PART_STEAL))
		ks_ledger_book_wait(vcpu->ledger, &task->base, task->wait, from_ns, to_ns);
	else if (KS_UNLIKELY(part == KS_PART_IDLE))
		vcpu->idle_ns +=
			ks_ledger_book(vcpu->ledger, task->base.account, part, from_ns, to_ns);
	else if (KS_UNLIKELY(part == KS_PART_BLOCKED) && state->place == KS_PLACE_VMM &&
		 to_ns - from_ns >= KS_MIN_STOP_NS)
		task->base.account->counts.stopped_ns +=
			ks_ledger_book(vcpu->ledger, task->base.account, part, from_ns, to_ns);
	else
		ks_ledger_book(vcpu->ledger, task->base.account, part, from_ns, to_ns);
}

static inline bool ks_tracker_is_in_window(const struct ks_vcpu_tracker *tracker)
{
	return tracker->now_ns >= tracker->ledger.from_ns &&
	       tracker->now_ns <= tracker->ledger.to_ns;
}

/* See ks_vcpu_tracker_takes(). */
bool ks_tracker_takes(const struct ks_vcpu_tracker *tracker, const struct ks_thread *thread);

struct ks_tracked_task *ks_tracker_add_task(struct ks_vcpu_tracker *tracker, int32_t tid);

/* Finds or adds the task of @tid. A task never moves, but a sweep may free it. */
static inline struct ks_tracked_task *ks_tracker_task(struct ks_vcpu_tracker *tracker, int32_t tid)
{
	return ks_map_get(&tracker->tasks, (uint32_t)tid) ?: ks_tracker_add_task(tracker, tid);
}

struct ks_tracked_vcpu *ks_tracker_add_vcpu(struct ks_vcpu_tracker *tracker,
					    struct ks_tracked_task *task, int32_t pid);
/* Adds the vCPUs that the recording describes, but that have fired no KVM event. */
void ks_tracker_add_eventless_vcpus(struct ks_vcpu_tracker *tracker);
/* Updates the vCPU's account with its VM's name, its id, and whether it is selected. */
void ks_tracker_name_vcpu(struct ks_vcpu_tracker *tracker, const struct ks_tracked_vcpu *vcpu);
/* Settles the vCPU's account, and frees @vcpu. */
void ks_tracker_end_vcpu(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu);
void ks_tracker_on_fork_or_exit(struct ks_vcpu_tracker *tracker, const struct ks_event *ev);
/* Charges the waits for CPU @number up to @time_ns, without ending them. */
void ks_tracker_settle_waits(struct ks_vcpu_tracker *tracker, int32_t number, uint64_t time_ns);

static inline void ks_tracker_settle_wait(struct ks_tracked_vcpu *vcpu, uint64_t now_ns)
{
	if (vcpu->state.sched == KS_SCHED_WAITING)
		ks_vcpu_close(&vcpu->state, KS_PART_STEAL, now_ns);
}
