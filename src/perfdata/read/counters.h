/*
 * counters.h - samples that carry counter values (PERF_SAMPLE_READ). One such sample stands for a
 * sample of each event in its group, whose period is how far that counter has moved since the last.
 * Private to read/. All zeroes is an idle splitter.
 */
#pragma once
#include "perfdata/format/event.h"

struct ks_splitter {
	struct ks_event whole, part;
	struct ks_cursor values; /* those of @whole that are still to come */
	struct ks_map by_id;
	struct ks_arena arena;
};

void ks_splitter_fini(struct ks_splitter *splitter);

/* Without ids the values cannot be told apart, and the sample stands for itself. */
static inline bool ks_sample_splits(const struct ks_event *ev)
{
	return ev->type == PERF_RECORD_SAMPLE && ev->sample.counters.len &&
	       ev->attr->perf.read_format & PERF_FORMAT_ID;
}

/* The bytes of @sample must stay until ks_splitter_next() has returned NULL. */
void ks_splitter_start(struct ks_splitter *splitter, const struct ks_event *sample);

/* Returns the next part, valid until the next call, or NULL. Unchanged counters are skipped. */
const struct ks_event *ks_splitter_next(struct ks_splitter *splitter, const struct ks_attrs *attrs);
