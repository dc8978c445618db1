/* counters.h - open perf events, and the ring of each CPU that they write to. */
#pragma once
#include "base/notes.h"
#include "capture/event_list.h"
#include "capture/ring.h"
#include "capture/target.h"
#include "perfdata/attr.h"

/* One event on one CPU and thread. */
struct ks_counter {
	int fd;
	uint64_t id;
	struct ks_attr *attr;
	size_t cpu_index;
	int32_t cpu, tid;
};

/* All zeroes is an empty set. */
struct ks_counters {
	KS_VEC(struct ks_counter) list;
	KS_VEC(struct ks_ring) rings; /* by the target's CPUs */
};

void ks_counters_fini(struct ks_counters *counters);

/*
 * Opens one event all over @target, and adds it to @attrs as it was opened: where the kernel
 * cannot give all that was asked for, it settles for less and says so. Fails with -ENOENT if this
 * machine has no such event.
 */
KS_MUST_CHECK int ks_counters_open(struct ks_counters *counters, const struct ks_target *target,
				   const char *name, struct perf_event_attr attr,
				   struct ks_attrs *attrs, struct ks_notes *notes,
				   struct ks_error *err);

/* Gives each CPU one ring. Unless @exact, it settles for fewer pages where it has to. */
KS_MUST_CHECK int ks_counters_map(struct ks_counters *counters, size_t pages, bool exact,
				  struct ks_notes *notes, struct ks_error *err);

/* Those of @attr, or with NULL all. */
void ks_counters_enable(const struct ks_counters *counters, const struct ks_attr *attr, bool on);

/* How many records did not fit in its ring; 0 before Linux 6.0, which does not tell. */
uint64_t ks_counter_lost(const struct ks_counter *counter);
