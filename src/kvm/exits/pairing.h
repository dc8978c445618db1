/* pairing.h - turns a recording's KVM tracepoints into intervals, such as from exit to entry. */
#pragma once
#include "kvm/exits/details.h"

/* The guest's current task at an exit. */
struct ks_exit_task {
	int32_t pid;
	char comm[16];
};

struct ks_interval {
	uint64_t start_ns, end_ns;
	uint64_t key;
	int32_t pid, tid;
	int32_t vcpu;	    /* -1 if the events do not say */
	void **thread_data; /* a slot for the sink's own use; NULL at first in each task */
	struct ks_exit_details details; /* those that ks_pairing_follow() asked for */
	uint64_t first_ns;		/* the time of the thread's first VM entry */
	/* NULL if unknown. It lives as long as the pairing, and equal tasks are one pointer. */
	const struct ks_exit_task *task;
};

/* Whether the context switches seen, if any, account for all of the interval's time off a CPU. */
static inline bool ks_interval_is_split(const struct ks_interval *interval)
{
	const struct ks_exit_details *details = &interval->details;

	return !details->lacks_switches && details->state == KS_THREAD_RUNS &&
	       details->waiting_ns + details->sleeping_ns <= interval->end_ns - interval->start_ns;
}

typedef void ks_interval_sink(void *context, const struct ks_interval *interval);

struct ks_pairing;

/* Fails if the recording lacks an event or field that @kind needs. @header must outlive *out. */
KS_MUST_CHECK int ks_pairing_new(const struct ks_header *header, const struct ks_kvm_kind *kind,
				 ks_interval_sink *sink, void *context, struct ks_pairing **out,
				 struct ks_error *err);
void ks_pairing_free(struct ks_pairing *pairing);
KS_DEFINE_AUTO(ks_pairing)

/* Asks for the details in the mask @wanted, before the first event. Returns those available. */
unsigned int ks_pairing_follow(struct ks_pairing *pairing, unsigned int wanted);

/* Makes intervals have their tasks, where the recording tells them. */
void ks_pairing_follow_tasks(struct ks_pairing *pairing);

/* Takes every event, in time order. No interval that spans lost events reaches the sink. */
void ks_pairing_add(struct ks_pairing *pairing, const struct ks_event *ev);
/* As ks_pairing_add(), for a batch from ks_recording_next_hits(). */
void ks_pairing_add_hits(struct ks_pairing *pairing, const struct ks_hit *hits, size_t count);

/* Releases held-back intervals. Call it at the end, or when no report of a loss can be pending. */
void ks_pairing_finish(struct ks_pairing *pairing);

/* Passes to @sink each open interval that already has its key. */
void ks_pairing_list_open(const struct ks_pairing *pairing, ks_interval_sink *sink, void *context);
