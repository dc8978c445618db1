/*
 * vcpu_tracker.h - follows every vCPU thread through KVM's and the scheduler's events, and fills
 * a budget. Its memory depends on the threads and CPUs there are, and not on the events.
 *
 * A vCPU's wall time is the span of the recording's samples, less any of it before its thread
 * began or after it ended.
 */
#pragma once
#include "analysis/vcpu/vcpu_span.h"
#include "machine/session.h"

struct ks_task_history;
struct ks_vcpu_tracker;

/* Fails with -ENODATA if the recording lacks the events. @session and @filter must outlive *out. */
KS_MUST_CHECK int ks_vcpu_tracker_new(struct ks_session *session, const struct ks_filter *filter,
				      struct ks_vcpu_tracker **out, struct ks_error *err);
void ks_vcpu_tracker_free(struct ks_vcpu_tracker *tracker);
KS_DEFINE_AUTO(ks_vcpu_tracker)

struct ks_observer ks_vcpu_tracker_observer(struct ks_vcpu_tracker *tracker);

/* @sink gets the spans within the filter's time range, even of the vCPUs that it leaves out. */
void ks_vcpu_tracker_set_sink(struct ks_vcpu_tracker *tracker, struct ks_vcpu_sink sink);

/* Whether the filter, or else the recorder, chose only some of the host's VMs. */
bool ks_vcpu_tracker_chooses_vms(const struct ks_vcpu_tracker *tracker);
/* Whether that choice includes @thread, as far as the events so far tell. */
bool ks_vcpu_tracker_takes(const struct ks_vcpu_tracker *tracker, const struct ks_thread *thread);

/* The budget lives as long as the tracker. Its start is known from the first sample on. */
struct ks_budget *ks_vcpu_tracker_budget(struct ks_vcpu_tracker *tracker);

/* The history lives as long as the tracker. In a live session it stays empty. */
const struct ks_task_history *ks_vcpu_tracker_history(const struct ks_vcpu_tracker *tracker);

/*
 * For an observer that follows the tracker: the account and the state of the vCPU thread @tid, or
 * NULLs if there is none. The account is up to date after each of the thread's entries and exits.
 */
struct ks_vcpu_view {
	const struct ks_vcpu_account *account;
	const struct ks_vcpu_state *state;
};

struct ks_vcpu_view ks_vcpu_tracker_view(const struct ks_vcpu_tracker *tracker, int32_t tid);

/*
 * Brings the budget up to the latest sample. More events may follow, and before they do, the
 * budget may be restarted and its ended accounts forgotten.
 */
void ks_vcpu_tracker_settle(struct ks_vcpu_tracker *tracker);

/* Ends a vCPU thread that is known to be gone, although no record has said so. */
void ks_vcpu_tracker_end_thread(struct ks_vcpu_tracker *tracker, int32_t tid);

/* Settles after the last event, and notes what the budget lacks. */
void ks_vcpu_tracker_finish(struct ks_vcpu_tracker *tracker);
bool ks_vcpu_tracker_has_finished(const struct ks_vcpu_tracker *tracker);
