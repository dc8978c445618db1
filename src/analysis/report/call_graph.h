/* call_graph.h - merges the call chains of one row into a tree. */
#pragma once
#include "analysis/report/functions.h"
#include "analysis/report/report_options.h"

/* Part of a stack, which is read from @at in the direction of the graph. */
struct ks_chain {
	const uint32_t *at; /* numbers of functions */
	uint32_t left;
	uint32_t branch; /* scratch space for call_graph.c */
	uint64_t samples, period;
};

struct ks_graph_plan {
	const struct ks_report_functions *functions;
	struct ks_graph_options options; /* with the order and the threshold settled */
	uint64_t total_period;		 /* what percentages are of */
	pthread_mutex_t *arena_lock;	 /* guards the result's arena, which threads share */
};

/*
 * Consumes @chains. Only branches above the threshold are built, so a tree stays small however many
 * stacks there are. Returns NULL if no branch is above it.
 */
const struct ks_tree *ks_call_graph(const struct ks_graph_plan *plan, struct ks_chain *chains,
				    size_t count);
