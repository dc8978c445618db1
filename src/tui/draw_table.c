#include "tui/draw_table.h"

#include "base/text.h"
#include "output/fit.h"
#include "output/text.h"
#include "output/tree.h"
#include "tui/draw_text.h"
#include "tui/shorten.h"

#define GAP KS_COLUMN_GAP
#define MARGIN 2 /* holds the mark of a row that can be opened */
#define NARROWEST_FRAME 10

struct grid {
	const struct ks_browser *browser;
	size_t *widths;		  /* 0 for a column that is not drawn */
	size_t last;		  /* the column that is drawn last */
	bool has_more;		  /* scrolling would show more columns */
	struct ks_strings *names; /* by column: its text in the rows that are on the screen */
	struct ks_arena arena;
	struct ks_buf scratch, shortened;
};

static void grid_fini(struct grid *grid)
{
	for (size_t i = 0; i < grid->browser->table->columns.len; i++)
		ks_strings_fini(&grid->names[i]);
	ks_arena_fini(&grid->arena);
	ks_buf_fini(&grid->scratch);
	ks_buf_fini(&grid->shortened);
}

/* Once the user scrolls, every column is there, at its whole width. */
static void fit_widths(struct grid *grid, int room)
{
	const struct ks_browser *browser = grid->browser;
	const struct ks_fit fit = { (size_t)KS_MAX(room, 0), true, browser->sort_column };
	size_t count = browser->table->columns.len;

	grid->widths = ks_arena_copy(&grid->arena, browser->widths, count * sizeof(size_t));
	if (!browser->scrolled_by)
		ks_fit_columns(browser->table, fit, grid->widths);
	for (size_t i = 0; i < count; i++) {
		grid->last = grid->widths[i] ? i : grid->last;
		grid->has_more |= browser->widths[i] && !grid->widths[i];
	}
}

static void gather_names(struct grid *grid, size_t height)
{
	const struct ks_browser *browser = grid->browser;
	const struct ks_table *table = browser->table;
	size_t end = KS_MIN(browser->first_shown + height, browser->list.len);

	grid->names = ks_arena_alloc(&grid->arena, table->columns.len * sizeof(*grid->names));
	for (size_t i = 0; i < table->columns.len; i++) {
		const struct ks_column *column = &table->columns.items[i];

		if (column->type != KS_TEXT || !grid->widths[i])
			continue;
		for (size_t at = browser->first_shown; at < end; at++) {
			grid->scratch.len = 0;

			const char *name = ks_format_cell(&grid->scratch, column,
							  &browser->list.items[at].row[i]);

			KS_VEC_PUSH(&grid->names[i],
				    ks_arena_copy(&grid->arena, name, strlen(name) + 1));
		}
	}
}

/* The last column may take the rest of the line, and runs on beyond it once the user scrolls. */
static void draw_name(struct grid *grid, struct ks_caret *caret, const char *name, size_t index)
{
	size_t width = grid->widths[index];

	if (index == grid->last)
		width = grid->browser->scrolled_by ? SIZE_MAX
						   : (size_t)KS_MAX(COLS - caret->x, (int)width);
	grid->shortened.len = 0;
	ks_draw_text(caret, ks_drawn_width(name) > width
				    ? ks_shorten(&grid->shortened, name, width, &grid->names[index])
				    : name);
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

	if (is_number)
		ks_draw_blanks(caret, end - (int)ks_text_width(text));
	if (is_number && (caret->x < 0 || caret->x + (int)ks_text_width(text) > COLS))
		ks_draw_blanks(caret, end);
	else if (row && column->type == KS_BAR && row[index].known)
		draw_bar(caret, row[index].bar, text);
	else if (row && column->type == KS_TEXT)
		draw_name(grid, caret, text, index);
	else
		ks_draw_text_within(caret, text, row ? SIZE_MAX : width);
	if (!row && (int)index == grid->browser->sort_column)
		ks_draw_text(caret, ks_browser_sorts_downwards(grid->browser) ? "v" : "^");
	ks_draw_blanks(caret, end + GAP);
}

static void draw_cells(struct grid *grid, struct ks_caret *caret, const struct ks_cell *row)
{
	const struct ks_table *table = grid->browser->table;

	for (size_t i = 0; i < table->columns.len; i++)
		if (grid->widths[i])
			draw_cell(grid, caret, row, i);
}

static const char *mark_of(const struct ks_line *line)
{
	return !line->can_open ? "  " : line->is_open ? "- " : "+ ";
}

static void draw_node(struct grid *grid, struct ks_caret *caret, const struct ks_line *line)
{
	grid->scratch.len = 0;

	const char *value = line->tree->shape == KS_TREE_STACK
				    ? ""
				    : ks_format_node_value(&grid->scratch, line->tree, line->node);

	ks_draw_blanks(caret, caret->x + MARGIN + 2 * (int)line->indent);
	ks_draw_text(caret, mark_of(line));

	int end = caret->x + (int)strlen(value) + 1;

	if (line->starts_branch)
		ks_draw_text(caret, value);
	ks_draw_blanks(caret, end);
	grid->scratch.len = grid->shortened.len = 0;

	const char *label = ks_text_printable(&grid->scratch, line->node->label);

	if (!grid->browser->scrolled_by && COLS - caret->x >= NARROWEST_FRAME)
		label = ks_shorten(&grid->shortened, label, (size_t)(COLS - caret->x),
				   &(struct ks_strings){ 0 });
	ks_draw_text(caret, label);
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
	KS_SCOPED(grid) grid = { .browser = browser };
	struct ks_caret titles = { y, -(int)browser->scrolled_by,
				   A_BOLD | A_UNDERLINE | ks_terminal_colour(KS_GREEN) };
	size_t room = (size_t)KS_MAX(height - 1, 1);

	scroll_to_cursor(browser, room);
	fit_widths(&grid, COLS - MARGIN);
	/* The mark for more columns must not cover a title. */
	if (grid.has_more)
		fit_widths(&grid, COLS - MARGIN - 1);
	gather_names(&grid, room);
	ks_draw_blanks(&titles, titles.x + MARGIN);
	draw_cells(&grid, &titles, NULL);
	if (grid.has_more || titles.x - GAP > COLS) {
		ks_draw_blanks(&titles, COLS - 1);
		titles.x = COLS - 1;
		ks_draw_text(&titles, ">");
	}
	ks_draw_blanks(&titles, COLS);
	for (size_t i = 0; i < room && browser->first_shown + i < browser->list.len; i++)
		draw_line(&grid, browser->first_shown + i, y + 1 + (int)i);
}

void ks_draw_legend(const struct ks_bar *bar, int y)
{
	struct ks_caret caret = { .y = y };
	int width = -GAP;

	for (size_t i = 0; i < bar->count; i++)
		width += (int)strlen(bar->parts[i].title) + 2 + GAP;
	for (const struct ks_bar_part *part = bar->parts; part < bar->parts + bar->count; part++) {
		caret.attrs = A_BOLD | ks_terminal_colour(part->hue);
		ks_draw_text(&caret, (char[]){ part->letter, ' ', 0 });
		caret.attrs = A_NORMAL;
		ks_draw_text(&caret, part->title);
		caret.x += width > COLS ? 1 : GAP;
	}
}
