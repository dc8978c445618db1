/* tally.h - counts events without sampling them, as `perf stat` does. */
#pragma once
#include "capture/events/counters.h"
#include "capture/events/target.h"
#include "perfdata/format/header.h"
#include "result/result.h"

/* The count of one event on one CPU and thread. */
struct ks_tally_reading {
	const struct ks_counter *counter;
	struct ks_counter_reading value;
};

/* All zeroes is an empty one. */
struct ks_tally {
	struct ks_event_list events; /* the caller fills this */
	struct ks_target target;

	struct ks_header header;	/* has the events that this machine can count */
	KS_VEC(struct ks_attr *) attrs; /* for each of @events; NULL if it cannot be counted */
	struct ks_counters counters;
	KS_VEC(struct ks_tally_reading) readings; /* once stopped */
	uint64_t start_ns, elapsed_ns;
};

void ks_tally_fini(struct ks_tally *tally);

/* Appends the events that are counted where the user names none. */
void ks_tally_add_default_events(struct ks_event_list *events);

/* Opens @tally's events on @spec, whose names must outlive it. */
KS_MUST_CHECK int ks_tally_open(struct ks_tally *tally, const struct ks_target_spec *spec,
				bool host, bool guest, struct ks_notes *notes,
				struct ks_error *err);

void ks_tally_start(struct ks_tally *tally);
void ks_tally_stop(struct ks_tally *tally);

/* The sum of one of its events over all CPUs and threads, as it was counted. */
struct ks_counter_reading ks_tally_total(const struct ks_tally *tally, size_t event);

/* Warns, with the cause, if the events that should show guests have counted nothing. */
void ks_tally_note_silence(const struct ks_tally *tally, struct ks_notes *notes);

struct ks_result *ks_tally_result(const struct ks_tally *tally);

/* Fails if the counts would not fit into a file. Call it before counting. */
KS_MUST_CHECK int ks_tally_check_size(const struct ks_tally *tally, struct ks_error *err);

/* Writes the counts to @fd as `perf stat record` would. @name is for messages. */
KS_MUST_CHECK int ks_tally_save(struct ks_tally *tally, int fd, const char *name, char *const *argv,
				struct ks_error *err);
