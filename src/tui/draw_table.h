/* draw_table.h - a browser's table on the screen. */
#pragma once
#include "tui/browser.h"

/* Draws in @height lines from @y on, scrolling so that the cursor is visible. */
void ks_draw_table(struct ks_browser *browser, int y, int height);

/* Draws the key to the letters of @bar. */
void ks_draw_legend(const struct ks_bar *bar, int y);
