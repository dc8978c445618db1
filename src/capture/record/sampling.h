/* sampling.h - opens a recorder's events as its options ask, and waits for their rings. */
#pragma once
#include "capture/events/counters.h"
#include "capture/record/settings.h"

struct ks_sampling {
	/* The caller sets these, which are all borrowed. */
	const struct ks_record_options *options;
	const struct ks_event_list *events;
	struct ks_target *target; /* is widened to all tasks if it needs too many descriptors */
	struct ks_attrs *attrs;
	struct ks_notes *notes;

	struct ks_counters counters;
	int epoll_fd;	      /* -1 until the events are open */
	size_t live_trackers; /* tracking counters whose threads have not ended */
	bool tracks_all_tasks;
};

/*
 * Opens and maps the events, disabled. @attrs gets one attr for each event in turn, and last that
 * of the tracker: a dummy event that carries the records of tasks and mappings. Between them stand
 * any dummy events for a trace's decoder.
 */
KS_MUST_CHECK int ks_sampling_open(struct ks_sampling *sampling, struct ks_error *err);

/* Whether every hit of the tracepoint @spec is to give a sample that holds nothing optional. */
bool ks_sampling_is_plain(const struct ks_sampling *sampling, const struct ks_event_spec *spec);

/* Makes @epoll_fd readable whenever @fd is. */
KS_MUST_CHECK int ks_sampling_wake_on(const struct ks_sampling *sampling, int fd,
				      struct ks_error *err);

/* Stops waiting for the events whose threads have ended, which would stay readable for ever. */
void ks_sampling_drop_ended_threads(struct ks_sampling *sampling);

/* Whether any event copies the host's user stacks, for --call-graph dwarf. */
bool ks_sampling_dumps_stacks(const struct ks_sampling *sampling);
