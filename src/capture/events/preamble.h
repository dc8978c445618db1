/* preamble.h - the records that tell perf how events were opened, and what they lost. */
#pragma once
#include "capture/events/counters.h"

/* TIME_CONV: how the samples' clock follows the CPU's own counter. */
void ks_describe_clock(struct ks_buf *out, const struct ks_ring *ring);

/* ID_INDEX: the ring, CPU and thread of each id. */
void ks_describe_ids(struct ks_buf *out, const struct ks_counters *counters);

/* EVENT_UPDATE: the name of @attr, and any unit, scale and CPUs of @spec, which may be NULL. */
void ks_describe_event(struct ks_buf *out, const struct ks_attr *attr,
		       const struct ks_event_spec *spec);

/* A THREAD_MAP record holds at most this many threads; the rest are left out. */
#define KS_MAX_MAPPED_THREADS 2700

/* THREAD_MAP and CPU_MAP: where the events were opened. */
void ks_describe_places(struct ks_buf *out, const struct ks_ints *tids, const struct ks_ints *cpus);

/*
 * LOST_SAMPLES: what each counter has lost since the last call. A recording ends with these,
 * because a ring that stays full never writes its LOST record.
 */
void ks_describe_losses(struct ks_buf *out, struct ks_counters *counters);
