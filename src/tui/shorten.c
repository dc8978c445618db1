#include "tui/shorten.h"

#include "tui/draw_text.h"

/* Below this, there is no room for a start, a middle and two marks. */
#define LEAST_WIDTH_FOR_MIDDLE 6

static char *keep_both_ends(struct ks_buf *out, const char *name, size_t width)
{
	size_t whole = ks_drawn_width(name), head = (width - 1) / 2, tail = width - 1 - head;

	if (whole <= width)
		return ks_drawn_part(out, name, 0, whole);
	ks_drawn_part(out, name, 0, head);
	ks_buf_u8(out, '~');
	return ks_drawn_part(out, name, whole - tail, whole);
}

static size_t shared_width(const char *a, const char *b)
{
	size_t len = 0;

	while (a[len] && a[len] == b[len])
		len++;
	while (len && (a[len] & 0xc0) == 0x80)
		len--;

	KS_AUTO_FREE char *shared = ks_strndup(a, len);

	return ks_drawn_width(shared);
}

/* Returns the column at which @name parts from the last of its lookalikes, or 0 if it has none. */
static size_t find_difference(const char *name, size_t width, const struct ks_strings *others)
{
	KS_SCOPED(ks_buf) own = { 0 };
	KS_SCOPED(ks_buf) theirs = { 0 };
	const char *cut = keep_both_ends(&own, name, width);
	size_t column = 0;

	KS_VEC_FOR_EACH(other, others) {
		theirs.len = 0;
		if (strcmp(*other, name) != 0 &&
		    !strcmp(keep_both_ends(&theirs, *other, width), cut))
			column = KS_MAX(column, shared_width(name, *other));
	}
	return column;
}

char *ks_shorten(struct ks_buf *out, const char *name, size_t width,
		 const struct ks_strings *others)
{
	size_t difference = width < LEAST_WIDTH_FOR_MIDDLE || ks_drawn_width(name) <= width
				    ? 0
				    : find_difference(name, width, others);

	if (!difference)
		return keep_both_ends(out, name, KS_MAX(width, 1));

	size_t head = (width - 2) / 3, middle = width - 2 - head;
	size_t from = KS_MAX(difference - KS_MIN(difference, middle / 2), head);

	ks_drawn_part(out, name, 0, head);
	if (from > head)
		ks_buf_u8(out, '~');
	ks_drawn_part(out, name, from, from + middle);
	if (from + middle < ks_drawn_width(name))
		ks_buf_u8(out, '~');
	return ks_buf_text(out);
}
