#include "output/tree.h"

#include <inttypes.h>

#include "base/text.h"

#define MARGIN "            "
#define STEP_WIDTH 10

struct tree_printer {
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

static const char *value_of(struct tree_printer *printer, const struct ks_node *node)
{
	printer->scratch.len = 0;
	return ks_format_node_value(&printer->scratch, printer->tree, node);
}

static char *label_of(struct tree_printer *printer, const struct ks_node *node)
{
	printer->scratch.len = 0;
	return ks_text_printable(&printer->scratch, node->label);
}

static void put_branches(struct tree_printer *printer, const struct ks_node *node);

/* Ends the current line with @node, and prints its descendants down to the first fork. */
static void put_chain(struct tree_printer *printer, const struct ks_node *node)
{
	fprintf(printer->out, "%s\n", label_of(printer, node));
	for (; node->child && ks_node_continues(node->child, node->samples); node = node->child)
		fprintf(printer->out, "%s%s\n", ks_buf_text(&printer->indent),
			label_of(printer, node->child));
	put_branches(printer, node->child);
}

static void put_branches(struct tree_printer *printer, const struct ks_node *node)
{
	size_t depth = printer->indent.len;

	for (; node; node = node->next) {
		const char *indent = ks_buf_text(&printer->indent);
		char stem = node->next ? '|' : ' ';

		fprintf(printer->out, "%s|\n%s%c--%s--", indent, indent, stem,
			value_of(printer, node));
		ks_buf_format(&printer->indent, "%c%*s", stem, STEP_WIDTH, "");
		put_chain(printer, node);
		printer->indent.len = depth;
	}
}

static void put_graph(struct tree_printer *printer)
{
	const struct ks_node *first = printer->tree->first;

	ks_buf_format(&printer->indent, MARGIN);
	if (ks_node_continues(first, printer->tree->samples)) {
		fputs(MARGIN "|\n" MARGIN "---", printer->out);
		ks_buf_format(&printer->indent, "   ");
		put_chain(printer, first);
	} else {
		put_branches(printer, first);
	}
	fputc('\n', printer->out);
}

static void put_stack(struct tree_printer *printer, const struct ks_node *node)
{
	if (!node)
		return;
	for (; node; node = node->child)
		fprintf(printer->out, MARGIN "    %s\n", label_of(printer, node));
	fputc('\n', printer->out);
}

static void put_flat(struct tree_printer *printer, const struct ks_node *node)
{
	fprintf(printer->out, MARGIN "%s\n", value_of(printer, node));
	put_stack(printer, node);
}

static void put_folded(struct tree_printer *printer, const struct ks_node *node)
{
	fprintf(printer->out, "%s ", value_of(printer, node));
	for (; node; node = node->child) {
		char *label = label_of(printer, node);

		/* A name must not pass for two frames. */
		for (char *at = label; (at = strchr(at, ';'));)
			*at = ':';
		fprintf(printer->out, "%s%c", label, node->child ? ';' : '\n');
	}
}

void ks_render_tree(FILE *out, const struct ks_tree *tree)
{
	struct tree_printer printer = { .out = out, .tree = tree };

	if (tree->shape == KS_TREE_BRANCHES && tree->first)
		put_graph(&printer);
	else if (tree->shape == KS_TREE_STACK)
		put_stack(&printer, tree->first);
	else
		for (const struct ks_node *chain = tree->first; chain; chain = chain->next)
			(tree->shape == KS_TREE_FLAT ? put_flat : put_folded)(&printer, chain);
	ks_buf_fini(&printer.indent);
	ks_buf_fini(&printer.scratch);
}
