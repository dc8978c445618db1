/* report_options.h - what a user can ask of a report of samples. All zeroes is the default. */
#pragma once
#include "base/error.h"
#include "result/tree.h"

enum ks_call_order { KS_USUAL_ORDER, KS_CALLER_FIRST, KS_CALLEE_FIRST };

struct ks_graph_options {
	bool given, off;
	enum ks_tree_shape shape;
	enum ks_tree_value value;
	enum ks_call_order order; /* by default, callers come first with --children */
	bool relative;		  /* "fractal": a share is of the branch above */
	bool by_address;
	bool threshold_given;
	double threshold; /* percent */
	uint64_t limit;	  /* of lines in one graph; 0: none */
};

struct ks_report_options {
	const char *sort; /* NULL: comm,dso,sym, with the VM and guest task where they are known */
	const char *fields; /* here and in @sort, a leading + adds to the default */
	const char *separator;
	bool host, guest; /* whose samples to show */
	bool show_samples, show_period, show_modes, show_bar;
	bool relative; /* percentages are of the filtered samples */
	bool no_children;
	unsigned int off_cpu; /* the profile is of waits, of this set of enum ks_wait_kind */
	bool is_for_people; /* with no keys, fields or separator given, the report is the brief one
			     */
	bool only_text; /* the result is only printed, so it needs no column that lacks a title */
	double percent_limit;
	uint64_t max_rows, max_stack; /* 0: no limit */
	struct ks_graph_options graph;
};

/* Parses the words of perf's -g, such as "graph,0.5,caller", into a struct ks_graph_options. */
KS_MUST_CHECK int ks_graph_options_parse(void *options, const char *words, struct ks_error *err);
