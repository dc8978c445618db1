/* draw_text.h - writes untrusted text along one line of the screen, and never beyond it. */
#pragma once
#include "base/buf.h"
#include "tui/terminal.h"

struct ks_caret {
	int y, x; /* x is negative while it is left of a scrolled screen */
	attr_t attrs;
};

/* Text that is wider than @room ends in a ~. */
void ks_draw_text_within(struct ks_caret *caret, const char *text, size_t room);

static inline void ks_draw_text(struct ks_caret *caret, const char *text)
{
	ks_draw_text_within(caret, text, SIZE_MAX);
}

/* Returns how many columns printable @text takes. */
size_t ks_drawn_width(const char *text);

/* Appends what lies in the columns from @from up to @to, and returns the buffer's content. */
char *ks_drawn_part(struct ks_buf *out, const char *text, size_t from, size_t to);

/* Writes blanks up to column @x. */
void ks_draw_blanks(struct ks_caret *caret, int x);

/* Wraps @text at blanks into at most @room lines from caret->y on, and moves the caret below. */
void ks_draw_paragraph(struct ks_caret *caret, const char *text, int room);

/* Returns the number of lines that @text takes when it is wrapped. */
int ks_paragraph_height(const char *text);
