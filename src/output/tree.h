/* tree.h - a call graph as text, drawn as perf draws it. */
#pragma once
#include <stdio.h>

#include "base/buf.h"
#include "result/tree.h"

void ks_render_tree(FILE *out, const struct ks_tree *tree);

/* Appends a node's percentage, period or samples, and returns the buffer's content. */
char *ks_format_node_value(struct ks_buf *out, const struct ks_tree *tree,
			   const struct ks_node *node);
