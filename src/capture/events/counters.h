/* counters.h - open perf events, and the ring of each CPU that they write to. */
#pragma once
#include "base/notes.h"
#include "capture/events/event_list.h"
#include "capture/events/ring.h"
#include "perfdata/format/attr.h"

/*
 * One event on one CPU and thread. Either may be -1, for any. For any CPU of a hybrid machine there
 * are several in a row, one for each kind of core.
 */
struct ks_counter {
	int fd;
	uint64_t id;
	struct ks_attr *attr;
	size_t cpu_index; /* its CPU's place among all of the set, once rings are mapped */
	int32_t cpu, tid;
	uint64_t described_lost; /* see ks_describe_losses() */
};

/* All zeroes is an empty set. */
struct ks_counters {
	KS_VEC(struct ks_counter) list;
	KS_VEC(struct ks_ring) rings; /* one for each CPU; then those of the tracker */
	size_t sample_rings;	      /* how many are not the tracker's */
	struct ks_map leaders; /* by CPU and thread: the last leader's place in @list, plus 1 */

	/* If set before mapping, it gets rings of its own, which samples cannot fill. */
	const struct ks_attr *tracker;
	size_t tracker_pages;
};

void ks_counters_fini(struct ks_counters *counters);

/* One event, to be opened for each pair of @cpus and @tids that its PMU serves. */
struct ks_counter_request {
	const struct ks_event_spec *spec;
	struct perf_event_attr attr;
	const struct ks_ints *cpus, *tids;
	bool is_bound_to_cores; /* its group has an event of any core, though it may be none */
	const char *pmu_folder; /* NULL: the running kernel's */
};

/*
 * Opens it, and adds it to @attrs as it was opened: where the kernel cannot give all that was
 * asked for, it settles for less and says so. Fails with -ENOENT if this machine has no such event.
 */
KS_MUST_CHECK int ks_counters_open(struct ks_counters *counters,
				   const struct ks_counter_request *request, struct ks_attrs *attrs,
				   struct ks_notes *notes, struct ks_error *err);

/* Whether @count more descriptors can be opened. It raises the limit as far as it may. */
bool ks_make_room_for_descriptors(size_t count);

/*
 * Gives each CPU its rings, of a number of @pages that is a power of two. Unless @exact, it settles
 * for fewer where it has to.
 */
KS_MUST_CHECK int ks_counters_map(struct ks_counters *counters, size_t pages, bool exact,
				  struct ks_notes *notes, struct ks_error *err);

/* Moves the records of all rings to the end of @out. */
void ks_counters_drain(struct ks_counters *counters, struct ks_buf *out);

void ks_counters_start_tracker(const struct ks_counters *counters);

/*
 * Start enables all but those that wait for their task to run a program. Switching takes a call
 * for each event and CPU, and a vCPU whose exits are seen without its entries would look stuck. So
 * samples from the time when only some are on are dropped.
 */
void ks_counters_start(struct ks_counters *counters);
void ks_counters_stop(struct ks_counters *counters);

/* What its event's read_format leaves out is 0. */
struct ks_counter_reading {
	uint64_t count;
	uint64_t enabled_ns, running_ns;
	uint64_t lost; /* records that did not fit in its ring; told since Linux 6.0 */
};

struct ks_counter_reading ks_counter_read(const struct ks_counter *counter);
