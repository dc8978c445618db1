#include "tui/tui.h"

#include <poll.h>
#include <unistd.h>

#include "tui/screen.h"
#include "tui/terminal.h"

#define KEY_ESCAPE 27
#define CONTROL(letter) ((letter)&0x1f)
#define SCROLL_STEP 8
#define MAX_SCROLL 4096
/* A signal that comes just before we wait is noticed no later than this. */
#define LONGEST_WAIT_MS 500

struct ks_tui {
	struct ks_screen screen;
	bool has_quit;
};

bool ks_tui_is_possible(void)
{
	return ks_terminal_is_usable();
}

static void fetch_result(struct ks_screen *screen)
{
	const struct ks_view *view = screen->view;

	ks_browser_show(&screen->browser, view->result(view->context, &screen->scope));
}

static int32_t id_at(const struct ks_browser *browser, size_t line, const char *key)
{
	struct ks_cell cell = ks_browser_cell(browser, line, key);

	return cell.known ? (int32_t)cell.id : -1;
}

/* On the way up, the cursor lands on the VM or vCPU that was left. */
static void go_to(struct ks_screen *screen, struct ks_scope scope)
{
	struct ks_browser *browser = &screen->browser;
	struct ks_scope left = screen->scope;

	if (!browser->result)
		return;
	screen->scope = scope;
	browser->cursor = browser->scrolled_by = 0;
	browser->filter[0] = 0;
	fetch_result(screen);
	for (size_t i = browser->list.len; scope.level < left.level && left.vm_pid >= 0 && i--;)
		if (id_at(browser, i, "vm_pid") == left.vm_pid &&
		    (scope.level == KS_LEVEL_VMS || left.vcpu < 0 ||
		     id_at(browser, i, "vcpu") == left.vcpu))
			browser->cursor = i;
}

static void open_line(struct ks_screen *screen)
{
	struct ks_browser *browser = &screen->browser;
	struct ks_scope scope = { screen->scope.level + 1,
				  id_at(browser, browser->cursor, "vm_pid"), -1 };
	struct ks_cell name = ks_browser_cell(browser, browser->cursor, "VM");

	if (screen->scope.level == KS_LEVEL_ROWS) {
		ks_browser_toggle(browser);
		return;
	}
	if (scope.vm_pid < 0)
		return;
	if (scope.level == KS_LEVEL_ROWS)
		scope.vcpu = id_at(browser, browser->cursor, "vcpu");
	if (scope.vm_pid != screen->scope.vm_pid) {
		free(screen->vm_name);
		screen->vm_name =
			name.known ? ks_strdup(name.text) : ks_format("pid %d", scope.vm_pid);
	}
	go_to(screen, scope);
}

static void go_to_level(struct ks_screen *screen, enum ks_level level)
{
	go_to(screen,
	      (struct ks_scope){ level, level == KS_LEVEL_VMS ? -1 : screen->scope.vm_pid, -1 });
}

static void go_back(struct ks_screen *screen)
{
	bool in_vm = screen->scope.level == KS_LEVEL_ROWS && screen->scope.vm_pid >= 0;

	if (*screen->browser.filter) {
		screen->browser.filter[0] = 0;
		ks_browser_relist(&screen->browser);
	} else if (screen->scope.level != KS_LEVEL_VMS) {
		go_to_level(screen, in_vm ? KS_LEVEL_VCPUS : KS_LEVEL_VMS);
	}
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
	struct ks_screen *screen = &tui->screen;

	if (key == 'q' || key == KEY_F(10))
		tui->has_quit = true;
	else if (key == '?' || key == 'h' || key == KEY_F(1))
		screen->shows_help = true;
	else if (key == KEY_ENTER || key == '+' || key == '-')
		open_line(screen);
	else if (key == KEY_ESCAPE || key == KEY_BACKSPACE)
		go_back(screen);
	else if (key >= '1' && key <= '3')
		go_to_level(screen, (enum ks_level)(key - '1'));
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
}

static void take_key(struct ks_tui *tui, int key)
{
	struct ks_screen *screen = &tui->screen;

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
		ks_screen_draw(&tui->screen);
	return !tui->has_quit;
}

void ks_tui_refresh(struct ks_tui *tui)
{
	fetch_result(&tui->screen);
	/* We may have been stopped meanwhile, and have to take the terminal back first. */
	if (ks_tui_take_keys(tui))
		ks_screen_draw(&tui->screen);
}

bool ks_tui_is_paused(const struct ks_tui *tui)
{
	return tui->screen.paused;
}

static int open_tui(const struct ks_view *view, const struct ks_notes *notes, bool is_live,
		    struct ks_tui **out, struct ks_error *err)
{
	KS_AUTO(ks_tui) tui = KS_NEW(struct ks_tui);

	tui->screen = (struct ks_screen){ view, notes, KS_WHOLE_SCOPE(view->first_level),
					  .is_live = is_live };
	/* The first result may take a while, which is better spent before the screen goes blank. */
	if (!is_live)
		fetch_result(&tui->screen);
	KS_TRY(ks_terminal_open(err));
	ks_screen_draw(&tui->screen);
	*out = KS_TAKE(tui);
	return 0;
}

int ks_tui_open(const struct ks_view *view, const struct ks_notes *notes, struct ks_tui **out,
		struct ks_error *err)
{
	return open_tui(view, notes, true, out, err);
}

void ks_tui_free(struct ks_tui *tui)
{
	if (!tui)
		return;
	ks_terminal_close();
	ks_browser_fini(&tui->screen.browser);
	free(tui->screen.vm_name);
	free(tui);
}

int ks_tui_browse(const struct ks_view *view, const struct ks_notes *notes, struct ks_error *err)
{
	struct pollfd input = { STDIN_FILENO, .events = POLLIN };
	KS_AUTO(ks_tui) tui = NULL;

	KS_TRY(open_tui(view, notes, false, &tui, err));
	while (ks_tui_take_keys(tui))
		poll(&input, 1, LONGEST_WAIT_MS);
	return 0;
}
