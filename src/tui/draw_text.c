#include "tui/draw_text.h"

#include <wchar.h>

#include "base/text.h"

/* Decodes one character, and returns its width. One that the locale cannot show becomes '?'. */
static int take_character(const char **text, wchar_t *character)
{
	mbstate_t state = { 0 };
	size_t len = mbrtowc(character, *text, strnlen(*text, MB_CUR_MAX), &state);
	bool valid = len && len <= MB_CUR_MAX;
	int width = valid ? wcwidth(*character) : -1;

	*text += valid ? len : 1;
	if (width <= 0)
		*character = L'?';
	return KS_MAX(width, 1);
}

size_t ks_drawn_width(const char *text)
{
	size_t width = 0;

	for (wchar_t character; *text;)
		width += (size_t)take_character(&text, &character);
	return width;
}

char *ks_drawn_part(struct ks_buf *out, const char *text, size_t from, size_t to)
{
	for (size_t x = 0; *text && x < to;) {
		const char *start = text;
		wchar_t character;
		size_t width = (size_t)take_character(&text, &character);

		if (x >= from && x + width <= to)
			ks_buf_put(out, start, (size_t)(text - start));
		x += width;
	}
	return ks_buf_text(out);
}

static void put(struct ks_caret *caret, wchar_t character, int width)
{
	cchar_t cell;

	if (caret->x >= 0 && caret->x + width <= COLS) {
		setcchar(&cell, (wchar_t[]){ character, 0 }, caret->attrs & ~A_COLOR,
			 (short)PAIR_NUMBER((int)caret->attrs), NULL);
		mvadd_wch(caret->y, caret->x, &cell);
	}
	caret->x += width;
}

void ks_draw_text_within(struct ks_caret *caret, const char *text, size_t room)
{
	KS_SCOPED(ks_buf) safe = { 0 };

	for (text = ks_text_printable(&safe, text); *text && room && caret->x < COLS;) {
		wchar_t character;
		int width = take_character(&text, &character);

		if ((size_t)width + (*text != 0) > room) {
			put(caret, L'~', 1);
			return;
		}
		put(caret, character, width);
		room -= (size_t)width;
	}
}

void ks_draw_blanks(struct ks_caret *caret, int x)
{
	while (caret->x < x)
		put(caret, L' ', 1);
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
