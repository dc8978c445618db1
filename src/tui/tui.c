#include "tui/tui.h"

#include <poll.h>
#include <unistd.h>

#include "tui/navigation.h"
#include "tui/terminal.h"

#define KEY_ESCAPE 27
#define CONTROL(letter) ((letter)&0x1f)
#define SCROLL_STEP 8
#define MAX_SCROLL 4096
/* A signal that comes just before we wait is noticed no later than this. */
#define LONGEST_WAIT_MS 500

struct ks_tui {
	struct ks_screen main, linked;
	struct ks_screen *shown; /* one of the two */
	bool has_quit;
};

bool ks_tui_is_possible(void)
{
	return ks_terminal_is_usable();
}

/* We may have been stopped meanwhile, and have to take the terminal back first. */
static void redraw(struct ks_tui *tui)
{
	if (ks_tui_take_keys(tui))
		ks_screen_draw(tui->shown);
}

/* ---- Linked views ---- */

static void leave_link(struct ks_tui *tui)
{
	const struct ks_links *links = tui->main.links;

	if (tui->shown != &tui->linked)
		return;
	if (tui->linked.view)
		links->close(links->context);
	ks_screen_fini(&tui->linked);
	tui->shown = &tui->main;
}

/* Replaces any linked view with an empty screen for the selected VM. */
static struct ks_screen *begin_link(struct ks_tui *tui, const struct ks_link *link)
{
	int32_t vm_pid = ks_screen_selected_vm(tui->shown);
	char *vm_name = ks_screen_selected_vm_name(tui->shown);

	leave_link(tui);
	tui->linked = (struct ks_screen){ .scope = KS_VM_SCOPE(KS_LEVEL_ROWS, vm_pid),
					  .vm_name = vm_name,
					  .links = tui->main.links,
					  .parent = &tui->main,
					  .link = link };
	tui->main.paused = false;
	return tui->shown = &tui->linked;
}

static void open_link(struct ks_tui *tui, size_t index)
{
	const struct ks_links *links = tui->main.links;
	struct ks_screen *screen = begin_link(tui, &links->list[index]);
	struct ks_linked_view opened;
	struct ks_error err;

	ks_screen_draw(screen);
	if (links->open(links->context, index, screen->scope.vm_pid, &opened, &err)) {
		screen->failure = ks_format("This view cannot start: %s.", err.msg);
		return;
	}
	screen->view = opened.view;
	screen->notes = opened.notes;
	screen->scope.level = opened.view->first_level;
	screen->is_live = !opened.view->is_snapshot;
	if (!screen->is_live)
		ks_screen_fetch(screen);
}

static void follow_link(struct ks_tui *tui, int key)
{
	const struct ks_links *links = tui->main.links;

	for (size_t i = 0; links && i < links->count; i++)
		if (key == *links->list[i].key && ks_screen_selected_vm(tui->shown) >= 0)
			open_link(tui, i);
}

void ks_tui_end_link(struct ks_tui *tui, const struct ks_error *why)
{
	struct ks_screen *screen = begin_link(tui, tui->linked.link);

	screen->failure = ks_format("This view has stopped: %s.", why->msg);
	redraw(tui);
}

/* ---- Keys ---- */

static void go_back(struct ks_tui *tui)
{
	if (!ks_screen_go_back(tui->shown))
		leave_link(tui);
}

static void go_to_level(struct ks_tui *tui, enum ks_level level)
{
	if (level == KS_LEVEL_VMS)
		leave_link(tui);
	ks_screen_go_to_level(tui->shown, level);
}

/* Terminals differ in what they send for some keys, and some commands have several. */
static int canonical_key(int key)
{
	if (key == '\n' || key == '\r')
		return KEY_ENTER;
	if (key == 0x7f || key == CONTROL('h'))
		return KEY_BACKSPACE;
	return key == CONTROL('l') ? KEY_REFRESH : key;
}

static void type_filter(struct ks_screen *screen, int key)
{
	char *filter = screen->browser.filter;
	size_t len = strlen(filter);

	if (key == KEY_ESCAPE) {
		len = 0;
	} else if (key == KEY_BACKSPACE) {
		while (len && (filter[--len] & 0xc0) == 0x80)
			;
	} else if (key >= ' ' && key <= UINT8_MAX && len + 1 < KS_MAX_FILTER_BYTES) {
		filter[len++] = (char)key;
	}
	filter[len] = 0;
	screen->types_filter = key != KEY_ESCAPE && key != KEY_ENTER;
	screen->browser.cursor = 0;
	ks_browser_relist(&screen->browser);
}

/* Returns false if @key neither moves the cursor nor scrolls. */
static bool handle_movement_key(struct ks_screen *screen, int key)
{
	struct ks_browser *browser = &screen->browser;
	ptrdiff_t screenful = KS_MAX(screen->table_height - 2, 1),
		  all = (ptrdiff_t)browser->list.len;

	if (key == KEY_DOWN || key == KEY_UP || key == 'j' || key == 'k')
		ks_browser_move(browser, key == KEY_DOWN || key == 'j' ? 1 : -1);
	else if (key == KEY_NPAGE || key == KEY_PPAGE)
		ks_browser_move(browser, key == KEY_NPAGE ? screenful : -screenful);
	else if (key == KEY_END || key == KEY_HOME)
		ks_browser_move(browser, key == KEY_END ? all : -all);
	else if (key == KEY_RIGHT)
		browser->scrolled_by = KS_MIN(browser->scrolled_by + SCROLL_STEP, MAX_SCROLL);
	else if (key == KEY_LEFT)
		browser->scrolled_by -= KS_MIN(browser->scrolled_by, SCROLL_STEP);
	else
		return false;
	return true;
}

/* The function keys are those of htop. */
static void run_command_key(struct ks_tui *tui, int key)
{
	struct ks_screen *screen = tui->shown;

	if (key == 'q' || key == KEY_F(10))
		tui->has_quit = true;
	else if (key == '?' || key == 'h' || key == KEY_F(1))
		screen->shows_help = true;
	else if (key == KEY_ENTER || key == '+' || key == '-')
		ks_screen_open_line(screen);
	else if (key == KEY_ESCAPE || key == KEY_BACKSPACE)
		go_back(tui);
	else if (key >= '1' && key <= '4')
		go_to_level(tui, (enum ks_level)(key - '1'));
	else if (key == '\t')
		ks_browser_next_table(&screen->browser);
	else if (key == '<' || key == '>' || key == 's' || key == KEY_F(6))
		ks_browser_sort(&screen->browser, key == '<' ? -1 : 1);
	else if (key == 'r')
		ks_browser_sort(&screen->browser, 0);
	else if (key == '/' || key == KEY_F(4))
		screen->types_filter = true;
	else if (key == 'e')
		ks_browser_toggle_all(&screen->browser);
	else if (key == 'p' || key == ' ')
		screen->paused = screen->is_live && !screen->paused;
	else
		follow_link(tui, key);
}

static void take_key(struct ks_tui *tui, int key)
{
	struct ks_screen *screen = tui->shown;

	if (key == KEY_EXIT)
		tui->has_quit = true;
	else if (key == KEY_RESIZE || key == KEY_REFRESH)
		clearok(curscr, true);
	else if (screen->shows_help)
		screen->shows_help = false;
	else if (screen->types_filter)
		type_filter(screen, key);
	else if (!handle_movement_key(screen, key))
		run_command_key(tui, key);
}

bool ks_tui_take_keys(struct ks_tui *tui)
{
	bool any = false;

	for (int key; !tui->has_quit && (key = ks_terminal_key()) != ERR; any = true)
		take_key(tui, canonical_key(key));
	if (any && !tui->has_quit)
		ks_screen_draw(tui->shown);
	return !tui->has_quit;
}

/* ---- Opening, refreshing and closing ---- */

void ks_tui_refresh(struct ks_tui *tui)
{
	ks_screen_fetch(&tui->main);
	redraw(tui);
}

void ks_tui_refresh_link(struct ks_tui *tui)
{
	ks_screen_fetch(&tui->linked);
	redraw(tui);
}

bool ks_tui_is_paused(const struct ks_tui *tui)
{
	return tui->shown->paused;
}

static int open_tui(struct ks_screen screen, struct ks_tui **out, struct ks_error *err)
{
	KS_AUTO(ks_tui) tui = KS_NEW(struct ks_tui);

	tui->main = screen;
	tui->main.scope = KS_WHOLE_SCOPE(screen.view->first_level);
	tui->shown = &tui->main;
	/* The first result may take a while, which is better spent before the screen goes blank. */
	KS_AUTO(ks_result)
	first = screen.is_live ? NULL : screen.view->result(screen.view->context, &tui->main.scope);

	KS_TRY(ks_terminal_open(err));
	/* Its names are measured only now, in the terminal's locale. */
	if (first)
		ks_browser_show(&tui->main.browser, KS_TAKE(first));
	ks_screen_draw(&tui->main);
	*out = KS_TAKE(tui);
	return 0;
}

int ks_tui_open(const struct ks_view *view, const struct ks_notes *notes,
		const struct ks_links *links, struct ks_tui **out, struct ks_error *err)
{
	return open_tui((struct ks_screen){ view, notes, .is_live = true, .links = links }, out,
			err);
}

void ks_tui_free(struct ks_tui *tui)
{
	if (!tui)
		return;
	ks_terminal_close();
	leave_link(tui);
	ks_screen_fini(&tui->main);
	free(tui);
}

int ks_tui_browse(const struct ks_view *view, const struct ks_notes *notes, struct ks_error *err)
{
	struct pollfd input = { STDIN_FILENO, .events = POLLIN };
	KS_AUTO(ks_tui) tui = NULL;

	KS_TRY(open_tui((struct ks_screen){ view, .notes = notes }, &tui, err));
	while (ks_tui_take_keys(tui))
		poll(&input, 1, LONGEST_WAIT_MS);
	return 0;
}
