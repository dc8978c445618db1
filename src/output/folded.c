#include "output/folded.h"

#include <inttypes.h>

#include "base/text.h"
#include "result/flame.h"

struct folding {
	FILE *out;
	struct ks_buf line, safe;
	KS_VEC(size_t) lengths; /* of the line, up to the frame at each depth */
};

static void put_name(struct folding *folding, const char *name)
{
	struct ks_buf *line = &folding->line;

	folding->safe.len = 0;
	for (const char *at = ks_text_printable(&folding->safe, name); *at;) {
		/* Readers take a line that starts with '#' for a comment. */
		size_t plain = *at == '#' && !line->len ? 0 : strcspn(at, ";");

		if (plain)
			ks_buf_put(line, at, plain);
		else
			ks_buf_format(line, "\\x%02x", *at);
		at += plain ?: 1;
	}
}

static bool put_node(void *context, const struct ks_flame_node *node)
{
	struct folding *folding = context;

	folding->line.len = node->depth ? folding->lengths.items[node->depth - 1] : 0;
	if (node->depth)
		ks_buf_u8(&folding->line, ';');
	put_name(folding, node->name);
	folding->lengths.len = node->depth;
	KS_VEC_PUSH(&folding->lengths, folding->line.len);
	if (node->self)
		fprintf(folding->out, "%s %" PRIu64 "\n", ks_buf_text(&folding->line), node->self);
	return true;
}

void ks_render_folded(FILE *out, const struct ks_stacks *stacks)
{
	struct folding folding = { .out = out };

	ks_flame_visit(stacks, put_node, &folding);
	ks_buf_fini(&folding.line);
	ks_buf_fini(&folding.safe);
	free(folding.lengths.items);
}
