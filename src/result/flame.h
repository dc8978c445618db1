/* flame.h - stacks merged into a tree, root first: the VM, the task, then the frames. */
#pragma once
#include "result/stacks.h"

/* The root frame of samples that ran outside any VMM. */
#define KS_FLAME_HOST "host"

struct ks_flame_node {
	const char *name; /* borrowed from the stacks */
	enum ks_side side;
	uint32_t depth;	  /* 0 for a VM */
	uint64_t start;	  /* the samples to its left */
	uint64_t samples; /* including those of its descendants */
	uint64_t self;
};

/* Each node is followed by its children, by their names. Its samples are ks_stack_weight()'s. */
struct ks_flame {
	KS_VEC(struct ks_flame_node) nodes;
	uint32_t levels;
	uint64_t samples;
	uint64_t min_samples; /* nodes with fewer were left out; 1 if none was */
};

/* Keeps the widest @max_nodes of those with @min_samples. @stacks must outlive the flame. */
void ks_flame_init(struct ks_flame *flame, const struct ks_stacks *stacks, size_t max_nodes,
		   uint64_t min_samples);
void ks_flame_fini(struct ks_flame *flame);

/* Returns whether it wants further nodes. */
typedef bool ks_flame_visit_fn(void *context, const struct ks_flame_node *node);

/* Visits every node that has samples, in the order of a flame's nodes, and keeps none. */
void ks_flame_visit(const struct ks_stacks *stacks, ks_flame_visit_fn *visit, void *context);
