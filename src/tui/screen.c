#include "tui/screen.h"

#include "output/text.h"
#include "tui/draw_table.h"
#include "tui/draw_text.h"

#define LINES_FOR_A_REMARK 2

struct hint {
	const char *key, *meaning;
};

static const struct hint help[] = {
	{ "Enter", "go into a VM, vCPU or process; open or close a call graph" },
	{ "Esc, Backspace", "drop the filter, or go back" },
	{ "1, 2, 3, 4", "list VMs, vCPUs, rows, or a profile's guest processes" },
	{ "Arrows, PgUp, PgDn", "move; Right shows the columns that do not fit" },
	{ "Tab", "show the next table, such as that of another event" },
	{ "<, >, r", "sort by the previous column, by the next, or in reverse" },
	{ "/", "show only the rows that contain some text" },
	{ "e", "open or close all call graphs" },
	{ "p, Space", "pause a live display; counting goes on" },
	{ "q", "quit" },
};

void ks_screen_fini(struct ks_screen *screen)
{
	ks_browser_fini(&screen->browser);
	free(screen->vm_name);
	free(screen->failure);
	*screen = (struct ks_screen){ 0 };
}

bool ks_screen_has_level(const struct ks_screen *screen, enum ks_level level)
{
	if (!screen->view || screen->view->has_only_rows)
		return false;
	if (level == KS_LEVEL_PROCESSES)
		return screen->view->has_processes;
	return level != KS_LEVEL_VMS || !screen->parent;
}

/* A row of the table of steal belongs to its victim. */
int32_t ks_screen_selected_vm(const struct ks_screen *screen)
{
	const struct ks_browser *browser = &screen->browser;
	int32_t pid = ks_browser_id(browser, browser->cursor, "vm_pid");

	if (screen->scope.vm_pid >= 0)
		return screen->scope.vm_pid;
	return pid >= 0 ? pid : ks_browser_id(browser, browser->cursor, "victim_pid");
}

/* Views tell VMs apart only by their pids, so VMs that had one pid in turn open together. */
static bool is_pid_shared(const struct ks_browser *browser)
{
	struct ks_cell name = ks_browser_cell(browser, browser->cursor, "vm");
	int32_t pid = ks_browser_id(browser, browser->cursor, "vm_pid");

	for (size_t i = 0; name.known && pid >= 0 && i < browser->list.len; i++) {
		struct ks_cell other = ks_browser_cell(browser, i, "vm");

		if (ks_browser_id(browser, i, "vm_pid") == pid && other.known &&
		    strcmp(other.text, name.text) != 0)
			return true;
	}
	return false;
}

char *ks_screen_selected_vm_name(const struct ks_screen *screen)
{
	const struct ks_browser *browser = &screen->browser;
	struct ks_cell name = ks_browser_cell(browser, browser->cursor, "VM");

	if (screen->scope.vm_pid >= 0)
		return ks_strdup(screen->vm_name);
	if (!screen->is_live && is_pid_shared(browser))
		return ks_format("all VMs with pid %d", ks_screen_selected_vm(screen));
	if (!name.known)
		name = ks_browser_cell(browser, browser->cursor, "victim_vm");
	return name.known ? ks_strdup(name.text)
			  : ks_format("pid %d", ks_screen_selected_vm(screen));
}

/* The sentences above or below the table. The list owns their text. */
struct remarks {
	struct remark {
		char *text;
		attr_t attrs;
	} * items;
	size_t len, cap;
};

static void remarks_fini(struct remarks *remarks)
{
	KS_VEC_FOR_EACH(remark, remarks)
		free(remark->text);
	free(remarks->items);
}

static void add_remark(struct remarks *remarks, const char *text, attr_t attrs)
{
	KS_VEC_PUSH(remarks, (struct remark){ ks_strdup(text + strspn(text, "# ")), attrs });
}

static void add_lines(struct remarks *remarks, const struct ks_strings *texts, attr_t attrs)
{
	KS_VEC_FOR_EACH(text, texts)
		add_remark(remarks, *text, attrs);
}

/* Adds the notes of one level, the newest first. */
static void add_notes(struct remarks *remarks, const struct ks_notes *notes,
		      enum ks_note_level level)
{
	for (size_t i = notes ? notes->list.len : 0; i--;)
		if (notes->list.items[i].level == level)
			add_remark(remarks, notes->list.items[i].text,
				   level == KS_NOTE_WARNING ? ks_terminal_colour(KS_YELLOW)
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

/* Returns the line below the last remark. */
static int draw_remarks(const struct remarks *remarks, int y, int most_each, int most)
{
	struct ks_caret caret = { .y = y };

	KS_VEC_FOR_EACH(remark, remarks) {
		caret.attrs = remark->attrs;
		ks_draw_paragraph(&caret, remark->text, KS_MIN(most_each, y + most - caret.y));
	}
	return caret.y;
}

static void put_path(struct ks_buf *text, const struct ks_screen *screen)
{
	static const char *const levels[] = { [KS_LEVEL_VMS] = "VMs",
					      [KS_LEVEL_VCPUS] = "vCPUs",
					      [KS_LEVEL_ROWS] = "rows",
					      [KS_LEVEL_PROCESSES] = "processes" };
	const struct ks_scope *scope = &screen->scope;

	ks_buf_format(text, " kvmscope %s", (screen->parent ?: screen)->view->title);
	if (scope->vm_pid >= 0)
		ks_buf_format(text, " > %s", screen->vm_name);
	if (screen->link)
		ks_buf_format(text, " > %s", screen->link->label);
	if (scope->vcpu >= 0)
		ks_buf_format(text, " > vCPU %d", scope->vcpu);
	if (scope->is_one_process && scope->guest_pid >= 0)
		ks_buf_format(text, " > process %d", scope->guest_pid);
	else if (scope->is_one_process)
		ks_buf_format(text, " > no known process");
	if (ks_screen_has_level(screen, scope->level))
		ks_buf_format(text, " > %s", levels[scope->level]);
}

static void draw_title(const struct ks_screen *screen)
{
	const struct ks_browser *browser = &screen->browser;
	struct ks_caret caret = { .attrs = A_REVERSE };
	KS_SCOPED(ks_buf) text = { 0 };

	put_path(&text, screen);
	if (browser->table_count > 1)
		ks_buf_format(&text, "   table %zu of %zu (Tab)",
			      KS_MIN(browser->table_index + 1, browser->table_count),
			      browser->table_count);
	if (*browser->filter)
		ks_buf_format(&text, "   filter: %s", browser->filter);
	if (screen->paused)
		ks_buf_format(&text, "   PAUSED");
	ks_draw_text(&caret, ks_buf_text(&text));
	ks_draw_blanks(&caret, COLS);
}

static void draw_hints(struct ks_caret *caret, const struct hint *hints, size_t count)
{
	for (const struct hint *hint = hints; hint < hints + count; hint++) {
		if (!hint->meaning)
			continue;
		caret->attrs = A_BOLD;
		ks_draw_text(caret, hint->key);
		caret->attrs = A_REVERSE | ks_terminal_colour(KS_CYAN);
		ks_draw_text(caret, hint->meaning);
		caret->attrs = A_NORMAL;
		ks_draw_text(caret, " ");
	}
}

static void draw_links(const struct ks_screen *screen, int y)
{
	const struct ks_links *links = screen->links;
	struct ks_caret caret = { .y = y };

	if (ks_screen_selected_vm(screen) < 0)
		return;

	KS_AUTO_FREE char *name = ks_screen_selected_vm_name(screen);

	for (const struct ks_link *link = links->list; link < links->list + links->count; link++)
		draw_hints(&caret, &(struct hint){ link->key, link->label }, 1);
	ks_draw_text(&caret, "of ");
	ks_draw_text(&caret, name);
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
		{ "2", ks_screen_has_level(screen, KS_LEVEL_VCPUS) ? "vCPUs" : NULL },
		{ "3", ks_screen_has_level(screen, KS_LEVEL_ROWS) ? "Rows" : NULL },
		{ "4", ks_screen_has_level(screen, KS_LEVEL_PROCESSES) ? "Procs" : NULL },
		{ "<>", "Sort" },
		{ "/", "Filter" },
		{ "p", !screen->is_live ? NULL
		       : screen->paused ? "Go on"
					: "Pause" },
	};
	struct ks_caret caret = { .y = LINES - 1 };

	move(caret.y, 0);
	clrtoeol();
	if (screen->types_filter) {
		draw_hints(&caret, while_typing, KS_ARRAY_LEN(while_typing));
		ks_draw_text(&caret, " Filter: ");
		ks_draw_text(&caret, screen->browser.filter);
		caret.attrs = A_REVERSE;
		ks_draw_text(&caret, " ");
	} else if (screen->shows_help) {
		draw_hints(&caret, while_helping, KS_ARRAY_LEN(while_helping));
	} else {
		draw_hints(&caret, usual, KS_ARRAY_LEN(usual));
	}
}

static void explain_key(struct ks_caret *caret, const char *key, const char *meaning)
{
	caret->x = 1;
	caret->attrs = A_BOLD;
	ks_draw_text(caret, key);
	caret->attrs = A_NORMAL;
	ks_draw_blanks(caret, 21);
	ks_draw_text(caret, meaning);
	caret->y++;
}

/* The help lists the keys, then in full the notes and findings that the main screen cuts short. */
static void draw_help(const struct ks_screen *screen)
{
	KS_SCOPED(remarks) remarks = { 0 };
	struct ks_caret caret = { .y = 1 };

	for (const struct hint *hint = help; hint < help + KS_ARRAY_LEN(help); hint++)
		explain_key(&caret, hint->key, hint->meaning);
	for (size_t i = 0; screen->links && i < screen->links->count; i++)
		explain_key(&caret, screen->links->list[i].key, screen->links->list[i].help);
	add_notes(&remarks, screen->notes, KS_NOTE_WARNING);
	if (screen->browser.result)
		add_lines(&remarks, &screen->browser.result->findings, A_BOLD);
	add_notes(&remarks, screen->notes, KS_NOTE_DETAIL);
	draw_remarks(&remarks, caret.y + 1, LINES, LINES - caret.y - 2);
}

static void gather_remarks(const struct ks_screen *screen, struct remarks *above,
			   struct remarks *below)
{
	const struct ks_browser *browser = &screen->browser;

	add_notes(below, screen->notes, KS_NOTE_WARNING);
	if (screen->failure) {
		add_remark(above, screen->failure, A_BOLD | ks_terminal_colour(KS_YELLOW));
		add_remark(above, "Esc leads back.", A_NORMAL);
		return;
	}
	if (!browser->result) {
		add_remark(above, screen->view ? "Waiting for the first interval" : "Starting",
			   A_NORMAL);
		return;
	}
	add_head(above, ks_result_top(browser->result));
	if (browser->section != ks_result_top(browser->result))
		add_head(above, browser->section);
	if (!browser->table)
		add_remark(above, "There is nothing to show here.", A_BOLD);
	else if (browser->table->heading)
		add_remark(above, browser->table->heading, A_BOLD);
	add_lines(below, &browser->section->footer, A_NORMAL);
	add_lines(below, &browser->result->findings, A_BOLD);
}

static void draw_browser(struct ks_screen *screen)
{
	struct ks_browser *browser = &screen->browser;
	KS_SCOPED(remarks) above = { 0 };
	KS_SCOPED(remarks) below = { 0 };
	const struct ks_bar *bar = browser->table ? ks_table_first_bar(browser->table) : NULL;
	int each = browser->table ? LINES_FOR_A_REMARK : LINES,
	    share = browser->table ? LINES / 5 : LINES / 2 - 1;

	gather_remarks(screen, &above, &below);

	int top = draw_remarks(&above, 1, each, share);
	int keys = LINES - (screen->links ? 2 : 1);
	int bottom = keys - height_of(&below, each, share);

	if (screen->links)
		draw_links(screen, keys);
	draw_remarks(&below, bottom, each, share);
	if (bar && bottom - top > 2)
		ks_draw_legend(bar, --bottom);
	screen->table_height = bottom - top;
	if (browser->table)
		ks_draw_table(browser, top, screen->table_height);
}

void ks_screen_draw(struct ks_screen *screen)
{
	erase();
	draw_title(screen);
	if (screen->shows_help)
		draw_help(screen);
	else
		draw_browser(screen);
	draw_keys(screen);
	refresh();
}
