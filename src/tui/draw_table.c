#include "tui/draw_table.h"

#include "base/text.h"
#include "output/text.h"
#include "output/tree.h"
#include "tui/pen.h"

#define GAP 2
#define MARGIN 2 /* holds the mark of a row that can be opened */
#define NARROWEST_TEXT 10
#define NARROWEST_TEXT_BEFORE_NUMBERS 24
#define ROOM_FOR_LAST_TEXT 36

struct grid {
	const struct ks_page *page;
	size_t *widths;
	size_t last; /* the column that is shown last */
	struct ks_buf scratch;
};

/* Takes from the widest texts until the last column is on the screen; not once that is scrolled. */
static void fit_widths(struct grid *grid)
{
	const struct ks_table *table = grid->page->table;
	size_t total = MARGIN;

	for (size_t i = 0; i < table->columns.len; i++) {
		if (!ks_column_has_lane(&table->columns.items[i]))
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

	for (; total > (size_t)COLS && !grid->page->scrolled_by; total--) {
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

static void draw_bar(struct ks_pen *pen, const struct ks_bar *bar, const char *text)
{
	attr_t around = pen->look;

	for (; *text; text++) {
		pen->look = around;
		for (size_t i = 0; i < bar->count; i++)
			if (bar->parts[i].letter == *text)
				pen->look = ks_terminal_hue(bar->parts[i].hue);
		ks_pen_write(pen, (char[]){ *text, 0 });
	}
	pen->look = around;
}

/* With no @row, the title. A number is shown whole or not at all. */
static void draw_cell(struct grid *grid, struct ks_pen *pen, const struct ks_cell *row,
		      size_t index)
{
	const struct ks_column *column = &grid->page->table->columns.items[index];
	size_t width = grid->widths[index];
	int end = pen->x + (int)width;

	grid->scratch.len = 0;

	const char *text =
		row ? ks_format_cell(&grid->scratch, column, &row[index]) : column->title;

	bool is_number = column->type != KS_TEXT && column->type != KS_BAR;
	bool is_cut = column->type == KS_TEXT && index != grid->last && ks_text_width(text) > width;

	if (is_number)
		ks_pen_fill(pen, end - (int)ks_text_width(text));
	if (is_number && (pen->x < 0 || pen->x + (int)ks_text_width(text) > COLS))
		ks_pen_fill(pen, end);
	else if (row && column->type == KS_BAR && row[index].known)
		draw_bar(pen, row[index].bar, text);
	else
		ks_pen_write_within(pen, text, is_cut ? width : SIZE_MAX);
	if (!row && (int)index == grid->page->sort_column)
		ks_pen_write(pen, ks_page_sorts_downwards(grid->page) ? "v" : "^");
	ks_pen_fill(pen, end + GAP);
}

static void draw_cells(struct grid *grid, struct ks_pen *pen, const struct ks_cell *row)
{
	const struct ks_table *table = grid->page->table;

	for (size_t i = 0; i < table->columns.len; i++)
		if (ks_column_has_lane(&table->columns.items[i]))
			draw_cell(grid, pen, row, i);
}

static const char *mark_of(const struct ks_line *line)
{
	return !line->can_open ? "  " : line->is_open ? "- " : "+ ";
}

static void draw_node(struct grid *grid, struct ks_pen *pen, const struct ks_line *line)
{
	grid->scratch.len = 0;

	const char *value = ks_format_node_value(&grid->scratch, line->tree, line->node);

	ks_pen_fill(pen, pen->x + MARGIN + 2 * (int)line->indent);
	ks_pen_write(pen, mark_of(line));

	int end = pen->x + (int)strlen(value) + 1;

	if (line->starts_branch)
		ks_pen_write(pen, value);
	ks_pen_fill(pen, end);
	ks_pen_write(pen, line->node->label);
}

static void draw_line(struct grid *grid, size_t index, int y)
{
	const struct ks_line *line = &grid->page->list.items[index];
	struct ks_pen pen = { y, -(int)grid->page->scrolled_by, A_NORMAL };

	if (index == grid->page->cursor)
		pen.look = A_REVERSE | ks_terminal_hue(KS_CYAN);
	if (line->node) {
		draw_node(grid, &pen, line);
	} else {
		ks_pen_write(&pen, mark_of(line));
		draw_cells(grid, &pen, line->row);
	}
	ks_pen_fill(&pen, COLS);
}

static void scroll_to_cursor(struct ks_page *page, size_t height)
{
	page->first_shown =
		KS_MIN(page->first_shown, page->list.len - KS_MIN(page->list.len, height));
	page->first_shown = KS_MIN(page->first_shown, page->cursor);
	if (page->cursor >= page->first_shown + height)
		page->first_shown = page->cursor + 1 - height;
}

void ks_draw_table(struct ks_page *page, int y, int height)
{
	struct grid grid = { page, .widths = ks_memdup(page->widths,
						       page->table->columns.len * sizeof(size_t)) };
	struct ks_pen titles = { y, -(int)page->scrolled_by,
				 A_BOLD | A_UNDERLINE | ks_terminal_hue(KS_GREEN) };
	size_t room = (size_t)KS_MAX(height - 1, 1);

	fit_widths(&grid);
	ks_pen_fill(&titles, titles.x + MARGIN);
	draw_cells(&grid, &titles, NULL);
	if (titles.x - GAP > COLS) {
		titles.x = COLS - 1;
		ks_pen_write(&titles, ">");
	}
	ks_pen_fill(&titles, COLS);
	scroll_to_cursor(page, room);
	for (size_t i = 0; i < room && page->first_shown + i < page->list.len; i++)
		draw_line(&grid, page->first_shown + i, y + 1 + (int)i);
	free(grid.widths);
	ks_buf_fini(&grid.scratch);
}

void ks_draw_legend(const struct ks_bar *bar, int y)
{
	struct ks_pen pen = { .y = y };

	for (const struct ks_bar_part *part = bar->parts; part < bar->parts + bar->count; part++) {
		pen.look = A_BOLD | ks_terminal_hue(part->hue);
		ks_pen_write(&pen, (char[]){ part->letter, ' ', 0 });
		pen.look = A_NORMAL;
		ks_pen_write(&pen, part->title);
		pen.x += GAP;
	}
}
