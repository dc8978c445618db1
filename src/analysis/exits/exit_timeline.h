/* exit_timeline.h - how many exits there were in each slice of time. */
#pragma once
#include "result/result.h"

struct ks_exit_slice {
	uint64_t count, time_ns;
};

/* All zeroes is an empty timeline, with slices that fit on a screen. */
struct ks_exit_timeline {
	uint64_t wanted_ns; /* from --interval; doubled if there would be too many slices */
	uint64_t start_ns, slice_ns;
	KS_VEC(struct ks_exit_slice) slices;
};

void ks_exit_timeline_fini(struct ks_exit_timeline *timeline);

/* An exit counts in the slice where it ends. The timeline starts with the first exit. */
void ks_exit_timeline_add(struct ks_exit_timeline *timeline, uint64_t start_ns, uint64_t end_ns);

/* Adds the table "timeline". */
void ks_exit_timeline_show(const struct ks_exit_timeline *timeline, struct ks_result *result);
