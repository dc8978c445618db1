#include "output/tree.h"

#include <inttypes.h>

#include "base/text.h"

#define MARGIN "            "
#define STEP_WIDTH 10

struct pen {
	FILE *out;
	const struct ks_tree *tree;
	struct ks_buf indent, scratch;
};

char *ks_format_node_value(struct ks_buf *out, const struct ks_tree *tree,
			   const struct ks_node *node)
{
	if (tree->value == KS_TREE_PERCENT)
		ks_buf_format(out, "%.2f%%", node->percent);
	else
		ks_buf_format(out, "%" PRIu64,
			      tree->value == KS_TREE_PERIOD ? node->period : node->samples);
	return ks_buf_text(out);
}

static const char *value_of(struct pen *pen, const struct ks_node *node)
{
	pen->scratch.len = 0;
	return ks_format_node_value(&pen->scratch, pen->tree, node);
}

static char *label_of(struct pen *pen, const struct ks_node *node)
{
	pen->scratch.len = 0;
	return ks_text_printable(&pen->scratch, node->label);
}

static void put_branches(struct pen *pen, const struct ks_node *node);

/* The line has been begun: ends it with @node, and goes on until the way forks. */
static void put_stretch(struct pen *pen, const struct ks_node *node)
{
	fprintf(pen->out, "%s\n", label_of(pen, node));
	for (; node->child && ks_node_continues(node->child, node->samples); node = node->child)
		fprintf(pen->out, "%s%s\n", ks_buf_text(&pen->indent), label_of(pen, node->child));
	put_branches(pen, node->child);
}

static void put_branches(struct pen *pen, const struct ks_node *node)
{
	size_t depth = pen->indent.len;

	for (; node; node = node->next) {
		const char *indent = ks_buf_text(&pen->indent);
		char stem = node->next ? '|' : ' ';

		fprintf(pen->out, "%s|\n%s%c--%s--", indent, indent, stem, value_of(pen, node));
		ks_buf_format(&pen->indent, "%c%*s", stem, STEP_WIDTH, "");
		put_stretch(pen, node);
		pen->indent.len = depth;
	}
}

static void put_graph(struct pen *pen)
{
	const struct ks_node *first = pen->tree->first;

	ks_buf_format(&pen->indent, MARGIN);
	if (ks_node_continues(first, pen->tree->samples)) {
		fputs(MARGIN "|\n" MARGIN "---", pen->out);
		ks_buf_format(&pen->indent, "   ");
		put_stretch(pen, first);
	} else {
		put_branches(pen, first);
	}
	fputc('\n', pen->out);
}

static void put_flat(struct pen *pen, const struct ks_node *node)
{
	fprintf(pen->out, MARGIN "%s\n", value_of(pen, node));
	for (; node; node = node->child)
		fprintf(pen->out, MARGIN "    %s\n", label_of(pen, node));
	fputc('\n', pen->out);
}

static void put_folded(struct pen *pen, const struct ks_node *node)
{
	fprintf(pen->out, "%s ", value_of(pen, node));
	for (; node; node = node->child) {
		char *label = label_of(pen, node);

		/* A name must not pass for two frames. */
		for (char *at = label; (at = strchr(at, ';'));)
			*at = ':';
		fprintf(pen->out, "%s%c", label, node->child ? ';' : '\n');
	}
}

void ks_render_tree(FILE *out, const struct ks_tree *tree)
{
	struct pen pen = { .out = out, .tree = tree };

	if (tree->shape == KS_TREE_BRANCHES && tree->first)
		put_graph(&pen);
	else
		for (const struct ks_node *chain = tree->first; chain; chain = chain->next)
			(tree->shape == KS_TREE_FLAT ? put_flat : put_folded)(&pen, chain);
	ks_buf_fini(&pen.indent);
	ks_buf_fini(&pen.scratch);
}
