/* count_sheet.h - sums the readings of tallies by CPU, socket, thread or VM, and over runs. */
#pragma once
#include "capture/events/tally.h"
#include "result/counts.h"

/* The mean of a series and its spread, by Welford's method. */
struct ks_mean {
	double value, squares;
};

/* One event in one place. Readings go from @interval to @run, and from there to @total. */
struct ks_count_cell {
	struct ks_counter_reading interval, run, total;
	struct ks_mean estimate; /* of each run's count */
	size_t cpus;		 /* or threads, that have the event */
};

struct ks_count_group {
	struct ks_count_place place;
	uint64_t key;
	size_t cpus;
	bool has_ended;		      /* its owner sets this, after the last reading */
	bool is_past;		      /* it ended in an earlier interval */
	struct ks_count_cell cells[]; /* by event */
};

struct ks_count_sheet {
	/* The caller sets these, and leaves the rest zeroes. */
	const struct ks_event_list *events; /* borrowed */
	enum ks_aggregation per;
	bool no_scale;
	bool forgets_ended; /* no totals are wanted, so groups that have ended are freed */
	bool hides_zeroes;

	KS_VEC(struct ks_count_group *) groups;
	struct ks_map by_id;		/* by CPU or thread */
	struct ks_count_group *tools;	/* has the cells of the events that need no counter */
	struct perf_event_attr *opened; /* by event; its size is 0 where it is not supported */
	struct ks_count_times interval, run, total;
	struct ks_mean elapsed_ns;
	uint64_t runs;
	bool saw_guests, saw_exits;
};

/* The sheet is empty afterwards, and can be used again. */
void ks_count_sheet_fini(struct ks_count_sheet *sheet);

/* Adds the groups of @target's CPUs or threads, unless it has them. Threads are named at once. */
void ks_count_sheet_add_places(struct ks_count_sheet *sheet, const struct ks_target *target);

/* The group lives until the sheet ends, or until the interval in which it has ended does. */
struct ks_count_group *ks_count_sheet_add_vm(struct ks_count_sheet *sheet, const char *label,
					     const char *name, int32_t pid);

/* Adds what @tally's last reading found, to @vm or with NULL to the groups of its CPUs or threads.
 */
void ks_count_sheet_add(struct ks_count_sheet *sheet, const struct ks_tally *tally,
			struct ks_count_group *vm);

/* Sets how long the present interval has lasted. Call it before its counts are taken. */
void ks_count_sheet_set_times(struct ks_count_sheet *sheet, struct ks_count_times times);

void ks_count_sheet_end_interval(struct ks_count_sheet *sheet);
/* Call this after the last interval of a run. Without it, the run does not count. */
void ks_count_sheet_end_run(struct ks_count_sheet *sheet);

/* Fills @out with the present interval, or with the means of the runs. It borrows from @sheet. */
void ks_count_sheet_take(const struct ks_count_sheet *sheet, bool totals, struct ks_counts *out);

/* Warns, with the cause, if the events that should show guests have counted nothing. */
void ks_count_sheet_note_silence(const struct ks_count_sheet *sheet, struct ks_notes *notes);

/* Where more events share the PMU than it has counters, each is scaled up to the whole time. */
uint64_t ks_count_sheet_estimate(const struct ks_count_sheet *sheet, struct ks_counter_reading sum);
