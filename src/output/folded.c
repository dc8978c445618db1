#include "output/folded.h"

#include <inttypes.h>

#include "base/text.h"
#include "result/flame.h"

static void put_name(struct ks_buf *line, const char *name)
{
	KS_SCOPED(ks_buf) safe = { 0 };

	for (const char *at = ks_text_printable(&safe, name); *at; at++) {
		/* Readers take a line that starts with '#' for a comment. */
		if (*at == ';' || (*at == '#' && !line->len))
			ks_buf_format(line, "\\x%02x", *at);
		else
			ks_buf_u8(line, (uint8_t)*at);
	}
}

void ks_render_folded(FILE *out, const struct ks_stacks *stacks)
{
	KS_SCOPED(ks_flame) flame = { 0 };
	KS_SCOPED(ks_buf) line = { 0 };

	ks_flame_init(&flame, stacks, SIZE_MAX, 1);

	KS_AUTO_FREE size_t *length_at_depth = ks_calloc(flame.levels + 1, sizeof(size_t));

	KS_VEC_FOR_EACH(node, &flame.nodes) {
		line.len = length_at_depth[node->depth];
		if (node->depth)
			ks_buf_u8(&line, ';');
		put_name(&line, node->name);
		length_at_depth[node->depth + 1] = line.len;
		if (node->self)
			fprintf(out, "%s %" PRIu64 "\n", ks_buf_text(&line), node->self);
	}
}
