#include "tui/pen.h"

#include <wchar.h>

#include "base/text.h"

/* What the locale cannot show becomes a question mark. Returns the columns that it takes. */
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

static void put(struct ks_pen *pen, wchar_t character, int width)
{
	cchar_t cell;

	if (pen->x >= 0 && pen->x + width <= COLS) {
		setcchar(&cell, (wchar_t[]){ character, 0 }, pen->look & ~A_COLOR,
			 (short)PAIR_NUMBER((int)pen->look), NULL);
		mvadd_wch(pen->y, pen->x, &cell);
	}
	pen->x += width;
}

void ks_pen_write_within(struct ks_pen *pen, const char *text, size_t room)
{
	KS_SCOPED(ks_buf) safe = { 0 };

	for (text = ks_text_printable(&safe, text); *text && room && pen->x < COLS;) {
		wchar_t character;
		int width = take_character(&text, &character);

		if ((size_t)width + (*text != 0) > room) {
			put(pen, L'~', 1);
			return;
		}
		put(pen, character, width);
		room -= (size_t)width;
	}
}

void ks_pen_fill(struct ks_pen *pen, int x)
{
	while (pen->x < x)
		put(pen, L' ', 1);
}

/* The bytes of @text that go on one line. */
static size_t line_length(const char *text)
{
	size_t room = (size_t)KS_MAX(COLS, 1), len = strnlen(text, room + 1);
	const char *blank = len > room ? memrchr(text + 1, ' ', room) : NULL;

	return blank ? (size_t)(blank - text) + 1 : KS_MIN(len, room);
}

void ks_pen_paragraph(struct ks_pen *pen, const char *text, int room)
{
	for (; *text && room > 0; room--, pen->y++) {
		KS_AUTO_FREE char *line =
			ks_strndup(text, room > 1 ? line_length(text) : strlen(text));

		pen->x = 0;
		text += strlen(line);
		if (room > 1)
			ks_pen_write(pen, line);
		else
			ks_pen_write_within(pen, line, (size_t)COLS);
	}
}

int ks_paragraph_height(const char *text)
{
	int height = 0;

	for (; *text; height++)
		text += line_length(text);
	return height;
}
