#include "tui/draw_text.h"

#include <wchar.h>

#include "base/text.h"

/* A character and the marks that combine with it, as curses takes them. */
struct glyph {
	wchar_t characters[CCHARW_MAX + 1];
	int width;
};

/* Decodes one character, and returns its width, or -1 if the locale cannot show it. */
static int take_character(const char **text, wchar_t *character)
{
	mbstate_t state = { 0 };
	size_t len = mbrtowc(character, *text, strnlen(*text, MB_CUR_MAX), &state);
	bool valid = len && len <= MB_CUR_MAX;

	*text += valid ? len : 1;
	return valid ? wcwidth(*character) : -1;
}

/* What cannot be shown becomes '?', and so does a mark that follows nothing. */
static struct glyph take_glyph(const char **text)
{
	struct glyph glyph = { 0 };
	size_t count = 1;
	wchar_t mark;

	glyph.width = take_character(text, &glyph.characters[0]);
	if (glyph.width <= 0)
		glyph = (struct glyph){ L"?", 1 };
	for (const char *next = *text; *next & 0x80 && !take_character(&next, &mark); *text = next)
		if (count < CCHARW_MAX)
			glyph.characters[count++] = mark;
	return glyph;
}

size_t ks_drawn_width(const char *text)
{
	size_t width = 0;

	while (*text)
		width += (size_t)take_glyph(&text).width;
	return width;
}

char *ks_drawn_part(struct ks_buf *out, const char *text, size_t from, size_t to)
{
	for (size_t x = 0; *text && x < to;) {
		const char *start = text;
		size_t width = (size_t)take_glyph(&text).width;

		if (x >= from && x + width <= to)
			ks_buf_put(out, start, (size_t)(text - start));
		x += width;
	}
	return ks_buf_text(out);
}

static void put(struct ks_caret *caret, struct glyph glyph)
{
	cchar_t cell;

	if (caret->x >= 0 && caret->x + glyph.width <= COLS) {
		setcchar(&cell, glyph.characters, caret->attrs & ~A_COLOR,
			 (short)PAIR_NUMBER((int)caret->attrs), NULL);
		mvadd_wch(caret->y, caret->x, &cell);
	}
	caret->x += glyph.width;
}

void ks_draw_text_within(struct ks_caret *caret, const char *text, size_t room)
{
	KS_SCOPED(ks_buf) safe = { 0 };

	for (text = ks_text_printable(&safe, text); *text && room && caret->x < COLS;) {
		struct glyph glyph = take_glyph(&text);

		if ((size_t)glyph.width + (*text != 0) > room) {
			put(caret, (struct glyph){ L"~", 1 });
			return;
		}
		put(caret, glyph);
		room -= (size_t)glyph.width;
	}
}

void ks_draw_blanks(struct ks_caret *caret, int x)
{
	while (caret->x < x)
		put(caret, (struct glyph){ L" ", 1 });
}

/* Returns how many bytes of @text go on one line. */
static size_t line_length(const char *text)
{
	size_t room = (size_t)KS_MAX(COLS, 1), len = strnlen(text, room + 1);
	const char *blank = len > room ? memrchr(text + 1, ' ', room) : NULL;

	return blank ? (size_t)(blank - text) + 1 : KS_MIN(len, room);
}

void ks_draw_paragraph(struct ks_caret *caret, const char *text, int room)
{
	for (; *text && room > 0; room--, caret->y++) {
		KS_AUTO_FREE char *line =
			ks_strndup(text, room > 1 ? line_length(text) : strlen(text));

		caret->x = 0;
		text += strlen(line);
		if (room > 1)
			ks_draw_text(caret, line);
		else
			ks_draw_text_within(caret, line, (size_t)COLS);
	}
}

int ks_paragraph_height(const char *text)
{
	int height = 0;

	for (; *text; height++)
		text += line_length(text);
	return height;
}
