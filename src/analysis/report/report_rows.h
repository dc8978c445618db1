/* report_rows.h - sums a profile's entries into the rows of a report, with their call graphs. */
#pragma once
#include "analysis/profile/cut_stacks.h"
#include "analysis/report/call_graph.h"
#include "analysis/report/report_layout.h"
#include "analysis/report/row_tasks.h"
#include "result/view.h"

/* What a row needs only in a report with stacks or with lists of tasks. */
struct ks_row_extras {
	uint32_t last_path; /* the last path counted in its children, plus 1 */
	struct ks_row_stacks *stacks;
	const struct ks_tree *graph; /* NULL if the row is too small, or has no callers */
	struct ks_row_tasks tasks;
};

struct ks_report_row {
	uint32_t ctx, code;	      /* combinations of the layout's two groups of keys */
	struct ks_row_extras *extras; /* may be NULL */
	uint64_t sums[];	      /* by enum ks_sum */
};

/* The rows of one event. */
struct ks_event_rows {
	KS_VEC(struct ks_report_row *) rows;
	struct ks_report_row **slots; /* a hash table of them, while they are summed */
	size_t slot_count;
	uint64_t samples, period, unnamed, cut; /* of the samples that pass the filter */
	uint64_t total_period;			/* what percentages are of */
	uint64_t other_side;			/* the samples of the side that is not shown */
	bool filtered_out;			/* the filter rejected some sample */
};

/* Set the first group of members, and leave the rest zeroes. */
struct ks_report_rows {
	const struct ks_report_options *options;
	struct ks_report_layout *layout;
	struct ks_report_functions functions;
	struct ks_scope scope;
	bool children, graphs;
	struct ks_cut_stacks cuts;     /* has no profile if there are no stacks */
	struct ks_graph_options graph; /* with the order and the threshold settled */

	KS_VEC(struct ks_event_rows) events; /* by the index of their attr */
	uint32_t *ctx_ranks, *code_ranks;    /* see ks_key_group_ranks() */
	struct ks_vm_labels labels;
	struct ks_interner task_names; /* their addresses */
	struct ks_interner path_keys;
	KS_VEC(struct ks_path_weight) path_weights;
	struct ks_arena arena;
};

void ks_report_rows_fini(struct ks_report_rows *rows);

/* Whether @ctx is on a side and in the scope that are to be shown. */
bool ks_report_rows_show(const struct ks_report_rows *rows, const struct ks_exec_context *ctx);

/* Fills @events, whose rows are in no particular order, and the ranks. */
void ks_report_rows_sum(struct ks_report_rows *rows);

/* Returns the row's share, which includes its children if the report has them. */
double ks_report_row_percent(const struct ks_report_rows *rows, const struct ks_event_rows *event,
			     const struct ks_report_row *row);

/* Gives the first @count rows of @event their graphs, on all cores. */
void ks_report_rows_build_graphs(const struct ks_report_rows *rows,
				 const struct ks_event_rows *event, size_t count);
