#include "tui/navigation.h"

void ks_screen_fetch(struct ks_screen *screen)
{
	const struct ks_view *view = screen->view;

	ks_browser_show(&screen->browser, view->result(view->context, &screen->scope));
}

/* Whether going into line @index leads to @inner, or to a scope that holds it. */
static bool leads_to(const struct ks_screen *screen, size_t index, const struct ks_scope *inner)
{
	const struct ks_browser *browser = &screen->browser;

	if (inner->vm_pid < 0 || ks_browser_id(browser, index, "vm_pid") != inner->vm_pid)
		return false;
	if (screen->scope.level == KS_LEVEL_VCPUS && inner->vcpu >= 0)
		return ks_browser_id(browser, index, "vcpu") == inner->vcpu;
	if (screen->scope.level == KS_LEVEL_PROCESSES && inner->is_one_process)
		return ks_browser_id(browser, index, "guest_pid") == inner->guest_pid;
	return true;
}

/* On the way up, the cursor lands on the VM, vCPU or process that was left. */
static void go_to(struct ks_screen *screen, struct ks_scope scope)
{
	struct ks_browser *browser = &screen->browser;
	struct ks_scope left = screen->scope;

	screen->scope = scope;
	browser->cursor = browser->scrolled_by = 0;
	browser->filter[0] = 0;
	/* Before a live view's first interval, there is nothing to fetch. */
	if (!browser->result)
		return;
	ks_screen_fetch(screen);
	for (size_t i = browser->list.len; scope.level != KS_LEVEL_ROWS && i--;)
		if (leads_to(screen, i, &left))
			browser->cursor = i;
}

static bool lists_a_process(const struct ks_browser *browser)
{
	for (size_t i = 0; i < browser->list.len; i++)
		if (ks_browser_id(browser, i, "guest_pid") >= 0)
			return true;
	return false;
}

/* A VM opens to its processes, or to its vCPUs if no process is known. */
static void open_vm(struct ks_screen *screen, int32_t vm_pid)
{
	if (screen->view->has_processes) {
		go_to(screen, KS_VM_SCOPE(KS_LEVEL_PROCESSES, vm_pid));
		if (lists_a_process(&screen->browser))
			return;
	}
	go_to(screen, KS_VM_SCOPE(KS_LEVEL_VCPUS, vm_pid));
}

static void open_process(struct ks_screen *screen, int32_t vm_pid)
{
	const struct ks_browser *browser = &screen->browser;
	struct ks_scope scope = KS_VM_SCOPE(KS_LEVEL_ROWS, vm_pid);

	scope.is_one_process = true;
	scope.guest_pid = ks_browser_id(browser, browser->cursor, "guest_pid");
	go_to(screen, scope);
}

void ks_screen_open_line(struct ks_screen *screen)
{
	struct ks_browser *browser = &screen->browser;
	int32_t vm_pid = ks_browser_id(browser, browser->cursor, "vm_pid");
	struct ks_scope rows = KS_VM_SCOPE(KS_LEVEL_ROWS, vm_pid);

	if (screen->scope.level == KS_LEVEL_ROWS) {
		ks_browser_toggle(browser);
		return;
	}
	if (vm_pid < 0)
		return;
	if (vm_pid != screen->scope.vm_pid) {
		free(screen->vm_name);
		screen->vm_name = ks_screen_selected_vm_name(screen);
	}
	if (screen->scope.level == KS_LEVEL_VMS) {
		open_vm(screen, vm_pid);
	} else if (screen->scope.level == KS_LEVEL_PROCESSES) {
		open_process(screen, vm_pid);
	} else {
		rows.vcpu = ks_browser_id(browser, browser->cursor, "vcpu");
		go_to(screen, rows);
	}
}

void ks_screen_go_to_level(struct ks_screen *screen, enum ks_level level)
{
	if (ks_screen_has_level(screen, level))
		go_to(screen,
		      KS_VM_SCOPE(level, level == KS_LEVEL_VMS ? -1 : screen->scope.vm_pid));
}

static enum ks_level level_above(const struct ks_screen *screen)
{
	const struct ks_scope *scope = &screen->scope;

	if (scope->is_one_process)
		return KS_LEVEL_PROCESSES;
	if (scope->vcpu >= 0)
		return KS_LEVEL_VCPUS;
	if (screen->parent)
		return screen->view->first_level;
	return scope->level == KS_LEVEL_ROWS && scope->vm_pid >= 0 ? KS_LEVEL_VCPUS : KS_LEVEL_VMS;
}

bool ks_screen_go_back(struct ks_screen *screen)
{
	if (*screen->browser.filter) {
		screen->browser.filter[0] = 0;
		ks_browser_relist(&screen->browser);
		return true;
	}
	if (!screen->view || level_above(screen) == screen->scope.level)
		return false;
	ks_screen_go_to_level(screen, level_above(screen));
	return true;
}
