/*
 * cycle_rate.h - how fast the CPUs of a recording ran, so that cycles can be given as CPU time.
 *
 * A sample's period, over the time since the one before it, is the clock rate if the counter ran
 * all that time, and less otherwise. So the rate is the top of those quotients. The sampling
 * frequency does not tell it: the kernel keeps that up by shorter periods where a guest runs
 * little.
 */
#pragma once
#include "base/alloc.h"
#include "base/histogram.h"
#include "base/map.h"
#include "perfdata/format/event.h"

struct ks_cycle_rate {
	struct ks_map last_samples; /* by event, CPU and thread */
	struct ks_arena arena;
	struct ks_histogram khz;
};

bool ks_attr_counts_cycles(const struct ks_attr *attr);

void ks_cycle_rate_fini(struct ks_cycle_rate *rate);

/* Call this for each sample of an event that counts cycles. */
void ks_cycle_rate_add(struct ks_cycle_rate *rate, const struct ks_event *sample);

/* Returns 0 unless enough samples agree on a rate that a CPU can have. */
uint64_t ks_cycle_rate_khz(const struct ks_cycle_rate *rate);
