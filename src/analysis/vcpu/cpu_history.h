/*
 * cpu_history.h - what ran on one CPU lately. A vCPU that waited for that CPU looks its culprits up
 * here once its wait is over, so a switch costs the same however long the run queue is. All zeroes
 * is an empty history.
 */
#pragma once
#include "base/vec.h"

#define KS_HISTORY_SLICES 1024

/* A time slice lasts until the next one starts. */
struct ks_timeslice {
	uint64_t start_ns;
	void *task; /* NULL if unknown */
};

struct ks_cpu_history {
	KS_VEC(struct ks_timeslice) ring;
	uint64_t count; /* slices are numbered from 0, and the latest KS_HISTORY_SLICES are kept */
};

static inline void ks_cpu_history_fini(struct ks_cpu_history *history)
{
	free(history->ring.items);
}

static inline struct ks_timeslice *ks_timeslice_at(const struct ks_cpu_history *history,
						   uint64_t number)
{
	return &history->ring.items[number % KS_HISTORY_SLICES];
}

static inline void ks_cpu_history_add(struct ks_cpu_history *history, uint64_t start_ns, void *task)
{
	if (history->count < KS_HISTORY_SLICES)
		KS_VEC_ADD(&history->ring);
	*ks_timeslice_at(history, history->count++) = (struct ks_timeslice){ start_ns, task };
}

/* Returns the number of the slice that holds @time_ns, or of the oldest. One must exist. */
static inline uint64_t ks_cpu_history_find(const struct ks_cpu_history *history, uint64_t time_ns)
{
	uint64_t number = history->count - 1, oldest = history->count - history->ring.len;

	while (number > oldest && ks_timeslice_at(history, number)->start_ns > time_ns)
		number--;
	return number;
}

/* Returns UINT64_MAX for the latest slice. */
static inline uint64_t ks_timeslice_end_ns(const struct ks_cpu_history *history, uint64_t number)
{
	return number + 1 < history->count ? ks_timeslice_at(history, number + 1)->start_ns
					   : UINT64_MAX;
}
