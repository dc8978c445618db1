/* counters.h - open perf events, and the ring of each CPU that they write to. */
#pragma once
#include "base/notes.h"
#include "capture/events/event_list.h"
#include "capture/events/ring.h"
#include "perfdata/format/attr.h"

/*
 * One event on one CPU and thread. Either may be -1, for any. On a hybrid CPU, an event for any CPU
 * has one counter for each kind of core, in a row.
 */
struct ks_counter {
	int fd;
	uint64_t id;
	struct ks_attr *attr;
	size_t cpu_index; /* its CPU's index among the set's CPUs, once rings are mapped */
	int32_t cpu, tid;
	uint64_t described_lost; /* see ks_describe_losses() */
};

/* All zeroes is an empty set. */
struct ks_counters {
	KS_VEC(struct ks_counter) list;
	KS_VEC(struct ks_ring) rings; /* one for each CPU; then those of the tracker */
	size_t sample_rings;	      /* how many are not the tracker's */
	struct ks_map leaders; /* by CPU and thread: the last leader's place in @list, plus 1 */

	/* The tracking event, if set before mapping, gets rings that samples cannot fill. */
	const struct ks_attr *tracker;
	size_t tracker_pages;

	bool is_running; /* between ks_counters_start() and ks_counters_stop() */
};

void ks_counters_fini(struct ks_counters *counters);

/* One event, to be opened for each pair of @cpus and @tids that its PMU serves. */
struct ks_counter_request {
	const struct ks_event_spec *spec;
	struct perf_event_attr attr;
	const struct ks_ints *cpus, *tids;
	bool is_bound_to_cores; /* another event of its group needs a PMU of the cores */
	const char *pmu_folder; /* NULL: the running kernel's */
};

/*
 * Opens the event, and adds it to @attrs as it was opened. Where the kernel cannot give all that
 * was asked for, it falls back to less and warns. Fails with -ENOENT if this machine lacks the
 * event.
 */
KS_MUST_CHECK int ks_counters_open(struct ks_counters *counters,
				   const struct ks_counter_request *request, struct ks_attrs *attrs,
				   struct ks_notes *notes, struct ks_error *err);

/* Whether @count more descriptors can be opened. It raises the limit as far as it may. */
bool ks_make_room_for_descriptors(size_t count);

/* Maps each CPU's rings. @pages is a power of two, and is halved as needed unless @exact. */
KS_MUST_CHECK int ks_counters_map(struct ks_counters *counters, size_t pages, bool exact,
				  struct ks_notes *notes, struct ks_error *err);

/* Moves the records of all rings to the end of @out. */
void ks_counters_drain(struct ks_counters *counters, struct ks_buf *out);

void ks_counters_start_tracker(const struct ks_counters *counters);

/*
 * Starting enables all counters but those that wait for an exec. That takes an ioctl for each event
 * and CPU, and a vCPU whose exits are seen without its entries would look stuck. So both functions
 * drop the samples from the time when only some counters are on.
 * An AUX trace runs within that time, since its decoder needs the records of its start and end.
 */
void ks_counters_start(struct ks_counters *counters);
void ks_counters_stop(struct ks_counters *counters);

/* A member that the event's read_format leaves out is 0. */
struct ks_counter_reading {
	uint64_t count;
	uint64_t enabled_ns, running_ns;
	uint64_t lost; /* records that did not fit in the ring; since Linux 6.0 */
};

struct ks_counter_reading ks_counter_read(const struct ks_counter *counter);
