/* draw_table.h - a page's table on the screen. */
#pragma once
#include "tui/page.h"

/* Takes @height lines from @y on, and scrolls the page as far as shows its cursor. */
void ks_draw_table(struct ks_page *page, int y, int height);

/* What the letters of @bar stand for. */
void ks_draw_legend(const struct ks_bar *bar, int y);
