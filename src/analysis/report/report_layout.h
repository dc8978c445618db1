/* report_layout.h - the columns that --sort, --fields and related options give a report. */
#pragma once
#include "analysis/report/report_options.h"
#include "analysis/report/sort_keys.h"

/* What is summed for a row. The children's sums include the row's own. */
enum ks_sum {
	KS_SUM_PERIOD,
	KS_SUM_SAMPLES,
	KS_SUM_CHILDREN_PERIOD,
	KS_SUM_CHILDREN_SAMPLES,
	KS_SUM_OF_MODE, /* plus an enum ks_mode: the period in that mode */
	KS_SUM_LIMIT = KS_SUM_OF_MODE + KS_MODE_GUEST_USER + 1,
};

enum ks_cell_source { KS_FROM_SUM, KS_FROM_CONTEXT, KS_FROM_CODE, KS_FROM_TASKS };

struct ks_layout_column {
	struct ks_column column;
	enum ks_cell_source source;
	size_t index; /* an enum ks_sum, or that of a cell in its group of keys */
};

struct ks_report_layout {
	KS_VEC(struct ks_layout_column) columns;
	struct ks_key_group ctx, code;
	unsigned int details; /* enum ks_detail */
	bool lists_tasks;
	enum ks_sum order_by;
	size_t sum_count; /* how many of the sums are needed */
};

void ks_report_layout_fini(struct ks_report_layout *layout);

/* @layout starts as zeroes, and needs ks_report_layout_fini() even after a failure. */
KS_MUST_CHECK int ks_report_layout_make(struct ks_report_layout *layout,
					const struct ks_report_options *options,
					const char *default_keys, bool children,
					struct ks_error *err);
