/*
 * series.h - many quantities over time, in a bounded number of intervals. These double in length
 * whenever the recording outgrows them, so one pass is enough. Only what is not 0 takes memory.
 */
#pragma once
#include "base/vec.h"

#define KS_AXIS_BITS 7
#define KS_NO_ROW UINT32_MAX

/* The time that several sets of series share. All zeroes is an axis that has not begun. */
struct ks_time_axis {
	uint64_t start_ns, end_ns, interval_ns;
};

/* Extends the axis to @time_ns. The first call sets its start. */
void ks_time_axis_reach(struct ks_time_axis *axis, uint64_t time_ns);

struct ks_series_point {
	uint32_t series, interval;
	uint64_t value;
};

/*
 * Rows of @width series each, so series number N belongs to row N / @width. To make a set, give it
 * the first three members and zero the rest. What lies outside the axis counts at its nearer end.
 */
struct ks_series_set {
	struct ks_time_axis *axis; /* borrowed */
	uint32_t width;
	uint32_t peaks; /* a bit for each series of a row that keeps its highest value, not a sum */

	KS_VEC(struct ks_series_point) points; /* in no order; two may share an interval */
	KS_VEC(uint32_t) latest;	       /* by series: the index of its last point, plus 1 */
	uint64_t interval_ns;		       /* that of the points, which may lag the axis */
};

void ks_series_set_fini(struct ks_series_set *set);

/* Divides @value among the intervals from @from_ns to @to_ns. A peak counts whole in each. */
void ks_series_spread(struct ks_series_set *set, uint32_t series, uint64_t from_ns, uint64_t to_ns,
		      uint64_t value);

static inline void ks_series_add(struct ks_series_set *set, uint32_t series, uint64_t time_ns,
				 uint64_t value)
{
	ks_series_spread(set, series, time_ns, time_ns, value);
}

/*
 * Returns a new set in which row N of @set has become row @new_rows[N], or is dropped if that is
 * KS_NO_ROW. Rows may merge. The result is only to be read.
 */
struct ks_series_set ks_series_regrouped(const struct ks_series_set *set, const uint32_t *new_rows);

/* As ks_series_regrouped(), in place. @set may be NULL. */
void ks_series_regroup(struct ks_series_set *set, const uint32_t *new_rows);

struct ks_series_text {
	/*
	 * A '|' stands between series, and a space between the values of consecutive steps. "5:70"
	 * is the value 70 in step 5, after steps with none.
	 */
	char *text;
	unsigned int
		shift; /* a step is 2^shift intervals; with KS_AXIS_BITS, all time is one step */
};

/* Writes a finished set in the shortest steps that fit in @max_bytes. The caller frees the text. */
struct ks_series_text ks_series_encode(struct ks_series_set *set, size_t max_bytes);
