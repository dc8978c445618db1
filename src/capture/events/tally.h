/* tally.h - counts events without sampling them, as `perf stat` does. */
#pragma once
#include "capture/events/counters.h"
#include "capture/events/target.h"
#include "perfdata/format/header.h"

static inline bool ks_target_spec_names_tasks(const struct ks_target_spec *spec)
{
	return spec->pids.len || spec->tids.len || spec->vms.len || spec->user;
}

/* The count of one event on one CPU and thread. */
struct ks_tally_reading {
	const struct ks_counter *counter;
	size_t event; /* its place in the list */
	struct ks_counter_reading value;
	struct ks_counter_reading growth; /* since the reading before */
};

struct ks_tally_options {
	const struct ks_event_list *events;
	struct ks_target_spec target;
	bool host, guest;
	bool is_delayed;   /* even a command is counted only from ks_tally_start() on */
	bool may_lack_all; /* it is no failure if this machine has none of the events */
};

/* All zeroes is an empty one. */
struct ks_tally {
	const struct ks_event_list *events;
	struct ks_target target;

	struct ks_header header;	/* has the events that this machine can count */
	KS_VEC(struct ks_attr *) attrs; /* for each of @events; NULL if it cannot be counted */
	struct ks_counters counters;
	KS_VEC(struct ks_tally_reading) readings;
	uint64_t read_count;
	uint64_t start_ns, elapsed_ns;
};

void ks_tally_fini(struct ks_tally *tally);

/* Appends the events that are counted where the user names none. */
void ks_tally_add_default_events(struct ks_event_list *events);

/* Appends the events of caches that -d stands for, if it is given @level times. */
void ks_tally_add_detailed_events(struct ks_event_list *events, unsigned int level);

/* The events and names of @options must outlive @tally. One that this machine lacks is left out. */
KS_MUST_CHECK int ks_tally_open(struct ks_tally *tally, const struct ks_tally_options *options,
				struct ks_notes *notes, struct ks_error *err);

void ks_tally_start(struct ks_tally *tally);
/* Brings @readings up to date. Stopping does so too. */
void ks_tally_read(struct ks_tally *tally);
void ks_tally_stop(struct ks_tally *tally);

/* Fails if the counts could not be saved. Call it before counting. */
KS_MUST_CHECK int ks_tally_check_savable(const struct ks_tally *tally, struct ks_error *err);

/* Writes the counts to @fd as `perf stat record` would. @name is for messages. */
KS_MUST_CHECK int ks_tally_save(struct ks_tally *tally, int fd, const char *name, char *const *argv,
				struct ks_error *err);
