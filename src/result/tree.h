/* tree.h - the call graph of one row of a result. All of it lives in the result's arena. */
#pragma once
#include "base/compiler.h"

struct ks_node {
	const char *label; /* untrusted */
	uint64_t samples, period;
	double percent;
	struct ks_node *child, *next; /* the heaviest first */
};

enum ks_tree_shape {
	KS_TREE_BRANCHES,
	/* In these two shapes only the top nodes have siblings, and each starts a whole chain. */
	KS_TREE_FLAT,
	KS_TREE_FOLDED,
	KS_TREE_STACK, /* one chain with no values, which JSON shows as a list of its labels */
};

enum ks_tree_value { KS_TREE_PERCENT, KS_TREE_PERIOD, KS_TREE_SAMPLES };

struct ks_tree {
	enum ks_tree_shape shape;
	enum ks_tree_value value; /* what text shows of a node */
	uint64_t samples;	  /* of the whole row */
	struct ks_node *first;
};

/* Returns whether @node has all @samples of its parent, so that the chain does not fork. */
static inline bool ks_node_continues(const struct ks_node *node, uint64_t samples)
{
	return node->samples == samples;
}
