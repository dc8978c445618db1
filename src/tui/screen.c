#include "tui/screen.h"

#include "output/text.h"
#include "tui/draw_table.h"
#include "tui/pen.h"

#define LINES_FOR_A_REMARK 2

struct hint {
	const char *key, *meaning;
};

static const struct hint help[] = {
	{ "Enter", "go into a VM or vCPU; open or close a call graph" },
	{ "Esc, Backspace", "drop the filter; go back up" },
	{ "1, 2, 3", "VMs; vCPUs or rows of the VM that you are in, or of all" },
	{ "Arrows, PgUp, PgDn", "move and scroll, as do Home, End, j and k" },
	{ "Tab", "the next table, such as that of another event" },
	{ "<, >, r", "sort by the column before, by the next, in reverse" },
	{ "/", "show only the rows that hold some text" },
	{ "e", "open or close all call graphs" },
	{ "p, Space", "hold a live display still; counting goes on" },
	{ "q", "quit" },
};

/* Sentences that stand above or below the table. It owns them. */
struct remarks {
	struct remark {
		char *text;
		attr_t look;
	} * items;
	size_t len, cap;
};

static void remarks_fini(struct remarks *remarks)
{
	KS_VEC_FOR_EACH(remark, remarks)
		free(remark->text);
	free(remarks->items);
}

static void add_remark(struct remarks *remarks, const char *text, attr_t look)
{
	KS_VEC_PUSH(remarks, (struct remark){ ks_strdup(text + strspn(text, "# ")), look });
}

static void add_lines(struct remarks *remarks, const struct ks_strings *texts, attr_t look)
{
	KS_VEC_FOR_EACH(text, texts)
		add_remark(remarks, *text, look);
}

/* The newest first. */
static void add_notes(struct remarks *remarks, const struct ks_notes *notes,
		      enum ks_note_level level)
{
	for (size_t i = notes->list.len; i--;)
		if (notes->list.items[i].level == level)
			add_remark(remarks, notes->list.items[i].text,
				   level == KS_NOTE_WARNING ? ks_terminal_hue(KS_YELLOW)
							    : A_NORMAL);
}

/* Lines are few on a screen, so a section's heading and facts run on as one. */
static void add_head(struct remarks *remarks, const struct ks_section *section)
{
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_FOR_EACH(line, &section->heading)
		ks_buf_format(&text, "%s%s", text.len ? "   " : "", *line + strspn(*line, "# "));
	KS_VEC_FOR_EACH(fact, &section->facts) {
		if (!fact->column.title)
			continue;
		ks_buf_format(&text, "%s%s: ", text.len ? "   " : "", fact->column.title);
		ks_format_cell(&text, &fact->column, &fact->cell);
	}
	add_remark(remarks, ks_buf_text(&text), A_NORMAL);
}

static int height_of(const struct remarks *remarks, int most_each, int most)
{
	int height = 0;

	KS_VEC_FOR_EACH(remark, remarks)
		height += KS_MIN(ks_paragraph_height(remark->text), most_each);
	return KS_MAX(KS_MIN(height, most), 0);
}

/* Returns the line below them. */
static int draw_remarks(const struct remarks *remarks, int y, int most_each, int most)
{
	struct ks_pen pen = { .y = y };

	KS_VEC_FOR_EACH(remark, remarks) {
		pen.look = remark->look;
		ks_pen_paragraph(&pen, remark->text, KS_MIN(most_each, y + most - pen.y));
	}
	return pen.y;
}

static void draw_title(const struct ks_screen *screen)
{
	static const char *const levels[] = { "VMs", "vCPUs", "rows" };
	const struct ks_page *page = &screen->page;
	struct ks_pen pen = { .look = A_REVERSE };
	KS_SCOPED(ks_buf) text = { 0 };

	ks_buf_format(&text, " kvmscope %s > ", screen->view->title);
	if (screen->scope.vm_pid >= 0)
		ks_buf_format(&text, "%s > ", screen->vm_name);
	if (screen->scope.vcpu >= 0)
		ks_buf_format(&text, "vCPU %d > ", screen->scope.vcpu);
	ks_buf_format(&text, "%s", levels[screen->scope.level]);
	if (page->table_count > 1)
		ks_buf_format(&text, "   table %zu of %zu (Tab)",
			      KS_MIN(page->table_index + 1, page->table_count), page->table_count);
	if (*page->filter)
		ks_buf_format(&text, "   filter: %s", page->filter);
	if (screen->paused)
		ks_buf_format(&text, "   PAUSED");
	ks_pen_write(&pen, ks_buf_text(&text));
	ks_pen_fill(&pen, COLS);
}

static void draw_hints(struct ks_pen *pen, const struct hint *hints, size_t count)
{
	for (const struct hint *hint = hints; hint < hints + count; hint++) {
		if (!hint->meaning)
			continue;
		pen->look = A_BOLD;
		ks_pen_write(pen, hint->key);
		pen->look = A_REVERSE | ks_terminal_hue(KS_CYAN);
		ks_pen_write(pen, hint->meaning);
		pen->look = A_NORMAL;
		ks_pen_write(pen, " ");
	}
}

static void draw_keys(const struct ks_screen *screen)
{
	const struct hint while_typing[] = { { "Enter", "Done" }, { "Esc", "Clear" } };
	const struct hint while_helping[] = { { "Any key", "Back" } };
	const struct hint usual[] = {
		{ "q", "Quit" },
		{ "?", "Help" },
		{ "Enter", "Open" },
		{ "Esc", "Back" },
		{ "1", "VMs" },
		{ "2", "vCPUs" },
		{ "3", "Rows" },
		{ "<>", "Sort" },
		{ "/", "Filter" },
		{ "p", !screen->is_live ? NULL : screen->paused ? "Go on" : "Pause" },
	};
	struct ks_pen pen = { .y = LINES - 1 };

	move(pen.y, 0);
	clrtoeol();
	if (screen->types_filter) {
		draw_hints(&pen, while_typing, KS_ARRAY_LEN(while_typing));
		ks_pen_write(&pen, " Filter: ");
		ks_pen_write(&pen, screen->page.filter);
		pen.look = A_REVERSE;
		ks_pen_write(&pen, " ");
	} else if (screen->shows_help) {
		draw_hints(&pen, while_helping, KS_ARRAY_LEN(while_helping));
	} else {
		draw_hints(&pen, usual, KS_ARRAY_LEN(usual));
	}
}

/* The keys, then in full all that the table leaves little room for. */
static void draw_help(const struct ks_screen *screen)
{
	KS_SCOPED(remarks) remarks = { 0 };
	struct ks_pen pen = { .y = 1 };

	for (const struct hint *hint = help; hint < help + KS_ARRAY_LEN(help); hint++, pen.y++) {
		pen.x = 1;
		pen.look = A_BOLD;
		ks_pen_write(&pen, hint->key);
		pen.look = A_NORMAL;
		ks_pen_fill(&pen, 21);
		ks_pen_write(&pen, hint->meaning);
	}
	add_notes(&remarks, screen->notes, KS_NOTE_WARNING);
	if (screen->page.result)
		add_lines(&remarks, &screen->page.result->findings, A_BOLD);
	add_notes(&remarks, screen->notes, KS_NOTE_DETAIL);
	draw_remarks(&remarks, pen.y + 1, LINES, LINES - pen.y - 2);
}

static void gather_remarks(const struct ks_screen *screen, struct remarks *above,
			   struct remarks *below)
{
	const struct ks_page *page = &screen->page;

	add_notes(below, screen->notes, KS_NOTE_WARNING);
	if (!page->result) {
		add_remark(above, "Waiting for the first interval", A_NORMAL);
		return;
	}
	add_head(above, ks_result_top(page->result));
	if (page->section != ks_result_top(page->result))
		add_head(above, page->section);
	if (!page->table)
		add_remark(above, "There is nothing to show here.", A_BOLD);
	else if (page->table->heading)
		add_remark(above, page->table->heading, A_BOLD);
	add_lines(below, &page->section->footer, A_NORMAL);
	add_lines(below, &page->result->findings, A_BOLD);
}

static void draw_page(struct ks_screen *screen)
{
	struct ks_page *page = &screen->page;
	KS_SCOPED(remarks) above = { 0 };
	KS_SCOPED(remarks) below = { 0 };
	const struct ks_bar *bar = page->table ? ks_table_first_bar(page->table) : NULL;
	int each = page->table ? LINES_FOR_A_REMARK : LINES,
	    share = page->table ? LINES / 5 : LINES / 2 - 1;

	gather_remarks(screen, &above, &below);

	int top = draw_remarks(&above, 1, each, share);
	int bottom = LINES - 1 - height_of(&below, each, share);

	draw_remarks(&below, bottom, each, share);
	if (bar && bottom - top > 2)
		ks_draw_legend(bar, --bottom);
	screen->table_height = bottom - top;
	if (page->table)
		ks_draw_table(page, top, screen->table_height);
}

void ks_screen_draw(struct ks_screen *screen)
{
	erase();
	draw_title(screen);
	if (screen->shows_help)
		draw_help(screen);
	else
		draw_page(screen);
	draw_keys(screen);
	refresh();
}
