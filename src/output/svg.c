#include "output/svg.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/text.h"
#include "result/flame.h"

#define MAX_NODES 20000
/* These sizes are in pixels. */
#define WIDTH 1200
#define MARGIN 12
#define HEAD_HEIGHT 92
#define ROW_HEIGHT 19
#define LEGEND_STEP 112
#define LETTER_WIDTH 7.3

/* page/svg.js, which adds zoom and search. It has the same sizes. */
#include "svg_script.inc"

/* Guests are warm and the host is cool. The page of html.c has the same colours. */
static const struct colour {
	int red, green, blue;
} colours[KS_SIDE_COUNT] = {
	[KS_SIDE_NONE] = { 203, 208, 216 },	 [KS_SIDE_HOST_KERNEL] = { 122, 170, 230 },
	[KS_SIDE_HOST_USER] = { 134, 208, 200 }, [KS_SIDE_GUEST_KERNEL] = { 240, 146, 88 },
	[KS_SIDE_GUEST_USER] = { 240, 206, 96 },
};

static bool starts_letter(char byte)
{
	return (byte & 0xc0) != 0x80;
}

static size_t count_letters(const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += starts_letter(*text);
	return count;
}

/* Names often differ only at their end, so a long one loses its middle, as in the script. */
static void put_text(FILE *out, const char *text, size_t max_letters)
{
	KS_SCOPED(ks_buf) safe = { 0 };
	const char *at = ks_text_printable(&safe, text);
	size_t whole = count_letters(at), tail = max_letters < 6 ? 0 : max_letters / 3;

	for (size_t letters = 0; *at; at++) {
		letters += starts_letter(*at);
		if (whole > max_letters && letters >= max_letters - tail &&
		    letters <= whole - tail) {
			if (starts_letter(*at) && letters == max_letters - tail)
				fputs("&#x2026;", out);
		} else if (strchr("<>&\"'", *at)) {
			fprintf(out, "&#%d;", *at);
		} else if (ks_starts_with(at, "\xef\xbf\xbe") ||
			   ks_starts_with(at, "\xef\xbf\xbf")) {
			/* U+FFFE and U+FFFF are valid UTF-8, and no XML. */
			fputs("&#xfffd;", out);
			at += 2;
		} else {
			fputc(*at, out);
		}
	}
}

static void put_box(FILE *out, double x, int y, double width, enum ks_side side, int shade)
{
	const struct colour *colour = &colours[side];

	fprintf(out,
		"<rect x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\" rx=\"2\" "
		"fill=\"#%02x%02x%02x\"/>",
		x, y, width, ROW_HEIGHT - 1, colour->red + shade, colour->green + shade,
		colour->blue + shade);
}

static void put_node(FILE *out, const struct ks_flame *flame, const struct ks_flame_node *node,
		     const char *unit)
{
	double scale = (WIDTH - 2 * MARGIN) / (double)flame->samples;
	double x = MARGIN + (double)node->start * scale, width = (double)node->samples * scale;
	int y = HEAD_HEIGHT + (int)(flame->levels - 1 - node->depth) * ROW_HEIGHT;
	int shade = (int)(XXH3_64bits(node->name, strlen(node->name)) % 25) - 12;

	fprintf(out, "<g data-at=\"%" PRIu32 " %" PRIu64 " %" PRIu64 "\"><title>", node->depth,
		node->start, node->samples);
	put_text(out, node->name, SIZE_MAX);
	fprintf(out, " (%" PRIu64 " %s, %.2f%%, %s)</title>", node->samples, unit,
		100.0 * (double)node->samples / (double)flame->samples, ks_side_name(node->side));
	put_box(out, x, y, width > 3 ? width - 1 : width, node->side, shade);
	if (width >= 4 * LETTER_WIDTH) {
		fprintf(out, "<text x=\"%.2f\" y=\"%d\">", x + 3, y + ROW_HEIGHT - 6);
		put_text(out, node->name, (size_t)((width - 6) / LETTER_WIDTH));
		fputs("</text>", out);
	}
	fputs("</g>\n", out);
}

static void put_legend(FILE *out, const struct ks_flame *flame)
{
	bool is_drawn[KS_SIDE_COUNT] = { 0 };
	int x = WIDTH;

	KS_VEC_FOR_EACH(node, &flame->nodes)
		is_drawn[node->side] = true;
	for (enum ks_side side = KS_SIDE_COUNT - 1; side > KS_SIDE_NONE; side--) {
		if (!is_drawn[side])
			continue;
		x -= LEGEND_STEP;
		put_box(out, x, 12, ROW_HEIGHT - 1, side, 0);
		fprintf(out, "<text x=\"%d\" y=\"25\">%s</text>\n", x + ROW_HEIGHT + 4,
			ks_side_name(side));
	}
}

static void put_head(FILE *out, const struct ks_stacks *stacks, const struct ks_flame *flame)
{
	fprintf(out,
		"<g font-family=\"system-ui, sans-serif\">\n"
		"<text x=\"%d\" y=\"26\" font-size=\"16\" font-weight=\"600\">%" PRIu64 " %s of ",
		MARGIN, stacks->weight, ks_stacks_unit(stacks));
	put_text(out, stacks->event, 60);
	fputs("</text>\n", out);

	KS_AUTO_FREE char *cuts = ks_stacks_describe_cuts(stacks);
	KS_SCOPED(ks_buf) remarks = { 0 };

	if (cuts)
		ks_buf_format(&remarks, "%s. ", cuts);
	if (flame->min_samples > 1)
		ks_buf_format(&remarks, "Frames with fewer than %" PRIu64 " %s are left out.",
			      flame->min_samples, ks_stacks_unit(stacks));
	if (remarks.len)
		fprintf(out, "<text x=\"%d\" y=\"46\">%s</text>\n", MARGIN, ks_buf_text(&remarks));
	put_legend(out, flame);
	fputs("</g>\n", out);
}

void ks_render_svg(FILE *out, const struct ks_stacks *stacks)
{
	KS_SCOPED(ks_flame) flame = { 0 };

	/* Frames thinner than a pixel are invisible, yet could make the picture much taller. */
	ks_flame_init(&flame, stacks, MAX_NODES, stacks->weight / WIDTH + 1);

	int height = HEAD_HEIGHT + (int)flame.levels * ROW_HEIGHT + MARGIN;

	fprintf(out,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
		"viewBox=\"0 0 %d %d\" font-family=\"ui-monospace, monospace\" font-size=\"12\" "
		"fill=\"#1b1f27\" data-total=\"%" PRIu64 "\">\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		WIDTH, height, WIDTH, height, flame.samples);
	put_head(out, stacks, &flame);
	KS_VEC_FOR_EACH(node, &flame.nodes)
		put_node(out, &flame, node, ks_stacks_unit(stacks));
	fprintf(out, "<script><![CDATA[\n%s]]></script>\n</svg>\n", svg_script);
}
