/*
 * clock_marks.h - moments that a recorder read off three clocks at once. The kernel ties its
 * events' times to the TSC only on bare metal as a rule, and to the time of day never.
 */
#pragma once
#include "perfdata/format/clocks.h"

/* The body of a CLOCK chunk. */
struct ks_clock_mark {
	uint64_t time_ns; /* in the clock of the recording's events */
	uint64_t tsc;	  /* 0 on a machine that has none */
	uint64_t wall_ns; /* since 1970 */
};

void ks_clock_mark_put(struct ks_buf *out, const struct ks_clock_mark *mark);
/* Check the cursor after it. */
struct ks_clock_mark ks_clock_mark_get(struct ks_cursor *body);

/* The line through two marks. It is not known unless both clocks went on between them. */
struct ks_time_conv ks_time_conv_between(const struct ks_clock_mark *first,
					 const struct ks_clock_mark *last);
