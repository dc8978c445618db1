/*
 * annotator.h - the operations of an annotator: a part that runs inside the recorder and adds to
 * its stream what perf_event does not tell, such as CPU quotas or the names in a guest's kernel.
 */
#pragma once
#include "base/buf.h"
#include "base/error.h"

struct ks_recorded_guest;
struct ks_recorder;

/*
 * Any operation may be NULL, and one that fails ends the recording. Annotators are called in the
 * order in which they were added. ks_recorder_*() give the counters, the VMs and the stream.
 */
struct ks_annotator {
	void *context;

	/* The events are open and still disabled, and the VMs that run already are described. */
	int (*start)(void *context, struct ks_recorder *recorder, struct ks_error *err);

	/*
	 * A recording begins here, and its reader will see no earlier record. Append to @out the
	 * records that are written once and still hold, and forget what is written on first use, so
	 * that later rounds write it again. This is called after start(), and again between two
	 * rounds whenever the stream is switched to another sink. The host's kernel, its tasks and
	 * the VMs are in @out already.
	 */
	void (*describe)(void *context, struct ks_recorder *recorder, struct ks_buf *out);

	/*
	 * @records holds this round's whole records, not yet in time order and not yet written.
	 * Append to them, rewrite them, or swap the buffer for another.
	 */
	int (*round)(void *context, struct ks_recorder *recorder, struct ks_buf *records,
		     struct ks_error *err);

	/* The events are disabled and their last round is over, but records may still be added. */
	int (*finish)(void *context, struct ks_recorder *recorder, struct ks_error *err);

	/* This is called whatever failed, before the events are closed and the stream is freed. */
	void (*free)(void *context);

	/*
	 * The annotator of guests, if it is added later, calls this for each recorded VM that runs,
	 * sampled or not: before the first round, in every round, and with @is_last after the last.
	 * Its tracker is up to date, and records go to its output.
	 */
	void (*read_guest)(void *context, struct ks_recorded_guest *guest, bool is_last);
	bool reads_stacks; /* that unwinds the guest's tasks, of which the user is told */

	/*
	 * A recording may end with the next round, as a dump does, though the recorder goes on.
	 * Append to @out what is otherwise read only now and then.
	 */
	void (*checkpoint)(void *context, struct ks_recorder *recorder, struct ks_buf *out);
};

/* All zeroes is an empty list. */
struct ks_annotators {
	struct ks_annotator *items;
	size_t len, cap;
};

static inline void ks_annotators_fini(struct ks_annotators *annotators)
{
	KS_VEC_FOR_EACH(annotator, annotators)
		if (annotator->free)
			annotator->free(annotator->context);
	free(annotators->items);
	*annotators = (struct ks_annotators){ 0 };
}
