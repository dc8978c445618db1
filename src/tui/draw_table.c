#include "tui/draw_table.h"

#include "base/text.h"
#include "output/text.h"
#include "output/tree.h"
#include "tui/draw_text.h"

#define GAP 2
#define MARGIN 2 /* holds the mark of a row that can be opened */
#define NARROWEST_TEXT 10
#define NARROWEST_TEXT_BEFORE_NUMBERS 24
#define ROOM_FOR_LAST_TEXT 36

struct grid {
	const struct ks_browser *browser;
	size_t *widths;
	size_t last; /* the column that is shown last */
	struct ks_buf scratch;
};

/* Narrows the widest text columns until the last column fits, unless the user has scrolled. */
static void fit_widths(struct grid *grid)
{
	const struct ks_table *table = grid->browser->table;
	size_t total = MARGIN;

	for (size_t i = 0; i < table->columns.len; i++) {
		if (!ks_column_is_shown(&table->columns.items[i]))
			continue;
		grid->last = i;
		total += grid->widths[i] + GAP;
	}
	total -= GAP + grid->widths[grid->last] -
		 KS_MIN(grid->widths[grid->last], ROOM_FOR_LAST_TEXT);

	/* Numbers can be scrolled to, but they mean nothing without the names of their rows. */
	size_t narrowest = table->columns.items[grid->last].type == KS_TEXT
				   ? NARROWEST_TEXT
				   : NARROWEST_TEXT_BEFORE_NUMBERS;

	for (; total > (size_t)COLS && !grid->browser->scrolled_by; total--) {
		size_t *widest = NULL;

		for (size_t i = 0; i < grid->last; i++)
			if (table->columns.items[i].type == KS_TEXT &&
			    grid->widths[i] > (widest ? *widest : narrowest))
				widest = &grid->widths[i];
		if (!widest)
			break;
		--*widest;
	}
}

static void draw_bar(struct ks_caret *caret, const struct ks_bar *bar, const char *text)
{
	attr_t around = caret->attrs;

	for (; *text; text++) {
		caret->attrs = around;
		for (size_t i = 0; i < bar->count; i++)
			if (bar->parts[i].letter == *text)
				caret->attrs = ks_terminal_colour(bar->parts[i].hue);
		ks_draw_text(caret, (char[]){ *text, 0 });
	}
	caret->attrs = around;
}

/* Draws a cell, or the title if @row is NULL. A number is shown whole or not at all. */
static void draw_cell(struct grid *grid, struct ks_caret *caret, const struct ks_cell *row,
		      size_t index)
{
	const struct ks_column *column = &grid->browser->table->columns.items[index];
	size_t width = grid->widths[index];
	int end = caret->x + (int)width;

	grid->scratch.len = 0;

	const char *text =
		row ? ks_format_cell(&grid->scratch, column, &row[index]) : column->title;

	bool is_number = column->type != KS_TEXT && column->type != KS_BAR;
	bool is_cut = column->type == KS_TEXT && index != grid->last && ks_text_width(text) > width;

	if (is_number)
		ks_draw_blanks(caret, end - (int)ks_text_width(text));
	if (is_number && (caret->x < 0 || caret->x + (int)ks_text_width(text) > COLS))
		ks_draw_blanks(caret, end);
	else if (row && column->type == KS_BAR && row[index].known)
		draw_bar(caret, row[index].bar, text);
	else
		ks_draw_text_within(caret, text, is_cut ? width : SIZE_MAX);
	if (!row && (int)index == grid->browser->sort_column)
		ks_draw_text(caret, ks_browser_sorts_downwards(grid->browser) ? "v" : "^");
	ks_draw_blanks(caret, end + GAP);
}

static void draw_cells(struct grid *grid, struct ks_caret *caret, const struct ks_cell *row)
{
	const struct ks_table *table = grid->browser->table;

	for (size_t i = 0; i < table->columns.len; i++)
		if (ks_column_is_shown(&table->columns.items[i]))
			draw_cell(grid, caret, row, i);
}

static const char *mark_of(const struct ks_line *line)
{
	return !line->can_open ? "  " : line->is_open ? "- " : "+ ";
}

static void draw_node(struct grid *grid, struct ks_caret *caret, const struct ks_line *line)
{
	grid->scratch.len = 0;

	const char *value = ks_format_node_value(&grid->scratch, line->tree, line->node);

	ks_draw_blanks(caret, caret->x + MARGIN + 2 * (int)line->indent);
	ks_draw_text(caret, mark_of(line));

	int end = caret->x + (int)strlen(value) + 1;

	if (line->starts_branch)
		ks_draw_text(caret, value);
	ks_draw_blanks(caret, end);
	ks_draw_text(caret, line->node->label);
}

static void draw_line(struct grid *grid, size_t index, int y)
{
	const struct ks_line *line = &grid->browser->list.items[index];
	struct ks_caret caret = { y, -(int)grid->browser->scrolled_by, A_NORMAL };

	if (index == grid->browser->cursor)
		caret.attrs = A_REVERSE | ks_terminal_colour(KS_CYAN);
	if (line->node) {
		draw_node(grid, &caret, line);
	} else {
		ks_draw_text(&caret, mark_of(line));
		draw_cells(grid, &caret, line->row);
	}
	ks_draw_blanks(&caret, COLS);
}

static void scroll_to_cursor(struct ks_browser *browser, size_t height)
{
	browser->first_shown =
		KS_MIN(browser->first_shown, browser->list.len - KS_MIN(browser->list.len, height));
	browser->first_shown = KS_MIN(browser->first_shown, browser->cursor);
	if (browser->cursor >= browser->first_shown + height)
		browser->first_shown = browser->cursor + 1 - height;
}

void ks_draw_table(struct ks_browser *browser, int y, int height)
{
	struct grid grid = { browser,
			     .widths = ks_memdup(browser->widths,
						 browser->table->columns.len * sizeof(size_t)) };
	struct ks_caret titles = { y, -(int)browser->scrolled_by,
				   A_BOLD | A_UNDERLINE | ks_terminal_colour(KS_GREEN) };
	size_t room = (size_t)KS_MAX(height - 1, 1);

	fit_widths(&grid);
	ks_draw_blanks(&titles, titles.x + MARGIN);
	draw_cells(&grid, &titles, NULL);
	if (titles.x - GAP > COLS) {
		titles.x = COLS - 1;
		ks_draw_text(&titles, ">");
	}
	ks_draw_blanks(&titles, COLS);
	scroll_to_cursor(browser, room);
	for (size_t i = 0; i < room && browser->first_shown + i < browser->list.len; i++)
		draw_line(&grid, browser->first_shown + i, y + 1 + (int)i);
	free(grid.widths);
	ks_buf_fini(&grid.scratch);
}

void ks_draw_legend(const struct ks_bar *bar, int y)
{
	struct ks_caret caret = { .y = y };

	for (const struct ks_bar_part *part = bar->parts; part < bar->parts + bar->count; part++) {
		caret.attrs = A_BOLD | ks_terminal_colour(part->hue);
		ks_draw_text(&caret, (char[]){ part->letter, ' ', 0 });
		caret.attrs = A_NORMAL;
		ks_draw_text(&caret, part->title);
		caret.x += GAP;
	}
}
