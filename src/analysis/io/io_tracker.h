/* io_tracker.h - joins guests' statistics of their devices with the host's events, by device. */
#pragma once
#include "analysis/analysis.h"
#include "analysis/io/doorbells.h"

struct ks_io_tracker;

/* @session and @filter must outlive the result. */
struct ks_io_tracker *ks_io_tracker_new(struct ks_session *session, const struct ks_filter *filter);
void ks_io_tracker_free(struct ks_io_tracker *tracker);
KS_DEFINE_AUTO(ks_io_tracker)

/* Fails if its session has no events of accesses to devices. */
KS_MUST_CHECK int ks_io_tracker_check(const struct ks_io_tracker *tracker, struct ks_error *err);

struct ks_observer ks_io_tracker_observer(struct ks_io_tracker *tracker);

/* It gets what one device has done, as each reading of its guest's statistics comes in. */
struct ks_io_sink {
	void (*take)(void *context, const struct ks_machine *vm, const struct ks_device *device,
		     const struct ks_io_counts *counts, uint64_t from_ns, uint64_t to_ns);
	void *context;
};

void ks_io_tracker_set_sink(struct ks_io_tracker *tracker, struct ks_io_sink sink);

/* These take what BPF has counted, in place of the events. */
void ks_io_tracker_add_doorbell(struct ks_io_tracker *tracker, int32_t vm_pid,
				const struct ks_doorbell_sum *more);
void ks_io_tracker_add_msis(struct ks_io_tracker *tracker, int32_t tid, uint64_t count);

/* Ends an interval. What it returns covers the time since the last call, and lasts until the next.
 */
const struct ks_io_reading *ks_io_tracker_read(struct ks_io_tracker *tracker);
const struct ks_io_reading *ks_io_tracker_latest(const struct ks_io_tracker *tracker);

/* Its state begins with a struct ks_io_reading, which is valid once the analysis has finished. */
extern const struct ks_analysis ks_io_analysis;
