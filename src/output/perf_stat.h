/* perf_stat.h - counts in the three layouts of `perf stat`, which scripts parse. */
#pragma once
#include <stdio.h>

#include "result/counts.h"

/* Columns for people. @subject says what was counted, as in "process id '12'". */
void ks_render_counts(FILE *out, const struct ks_counts *counts, const char *subject);

/* The titles that stand above the columns of intervals. */
void ks_render_interval_titles(FILE *out, enum ks_aggregation per);

/* As with -x. With @marks_summary, the totals after intervals have "summary" for a time. */
void ks_render_counts_separated(FILE *out, const struct ks_counts *counts, const char *separator,
				bool marks_summary);

/* As with -j: one object for each row. */
void ks_render_counts_as_objects(FILE *out, const struct ks_counts *counts);
