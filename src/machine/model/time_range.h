/* time_range.h - the span that --time selects, in the forms in which people know it. */
#pragma once
#include "perfdata/format/header.h"

/* A time in the local zone. */
struct ks_time_of_day {
	bool is_given;
	int year, month, day; /* all 0 for the day of the recording */
	int hour, minute;
	uint64_t ns; /* since the minute began */
};

/* A range that includes both its ends. All zeroes selects all time. */
struct ks_time_range {
	uint64_t from_ns, to_ns;

	/* These are other forms of the ends, from which each recording gets its own. */
	double from_percent, to_percent; /* valid if @to_percent is not 0 */
	bool from_start;		 /* the ends count from the first sample */
	struct ks_time_of_day from_time, to_time;
	uint64_t from_offset_ns, to_offset_ns; /* with @from_start, once it has been resolved */
	bool is_resolved;
};

/* Sets @range's ends in the clock of the recording. */
KS_MUST_CHECK int ks_time_range_resolve(struct ks_time_range *range, const struct ks_header *header,
					struct ks_error *err);
