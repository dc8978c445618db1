/* pen.h - writes untrusted text along one line of the screen, and never beyond it. */
#pragma once
#include "tui/terminal.h"

struct ks_pen {
	int y, x; /* x is negative while it is left of a scrolled screen */
	attr_t look;
};

/* Text that is wider than @room ends in a ~. */
void ks_pen_write_within(struct ks_pen *pen, const char *text, size_t room);

static inline void ks_pen_write(struct ks_pen *pen, const char *text)
{
	ks_pen_write_within(pen, text, SIZE_MAX);
}

/* Writes blanks up to column @x. */
void ks_pen_fill(struct ks_pen *pen, int x);

/*
 * Breaks @text at blanks.
 * Takes at most @room lines from pen->y on, and leaves pen->y below them.
 */
void ks_pen_paragraph(struct ks_pen *pen, const char *text, int room);

/* How many lines that would take with room enough. */
int ks_paragraph_height(const char *text);
