/* The way from a live view to the views of one VM and back, with made-up views. */
#include "helpers.h"

#include <fcntl.h>
#include <unistd.h>

#include "result/row.h"
#include "tui/terminal.h"
#include "tui/tui.h"

#define ESC "\033"

enum { COUNTS, BROKEN, STILL };

static struct {
	struct ks_tui *tui;
	int keys, saved_input, saved_output;
	int opened, closed, snapshots;
	int32_t vm_pid;
	struct ks_notes notes;
} test;

static struct ks_result *list_vms(void *context KS_UNUSED, const struct ks_scope *scope)
{
	struct ks_result *result = ks_result_new();
	struct ks_row row = { .table =
				      ks_section_add_table(ks_result_top(result), "vms", NULL, 0) };

	for (int32_t pid = 10; pid <= 20; pid += 10) {
		if (!ks_scope_takes(scope, pid, 0))
			continue;
		ks_row_put_vm(&row, pid == 10 ? "web" : "db", NULL, pid);
		ks_row_put(&row, "vcpu", "vCPU", KS_ID, ks_id(0));
		ks_row_end(&row);
	}
	return result;
}

static struct ks_result *take_snapshot(void *context KS_UNUSED,
				       const struct ks_scope *scope KS_UNUSED)
{
	static struct ks_node outer = { .label = "read" },
			      inner = { "io_schedule", .child = &outer };
	static const struct ks_tree stack = { KS_TREE_STACK, .first = &inner },
				    none = { .shape = KS_TREE_STACK };
	struct ks_result *result = ks_result_new();
	struct ks_row row = { .table = ks_section_add_table(ks_result_top(result), "tasks", NULL,
							    0) };

	test.snapshots++;
	for (int sleeps = 1; sleeps >= 0; sleeps--) {
		ks_row_put(&row, NULL, "Command", KS_TEXT, ks_text(sleeps ? "dd" : "spin"));
		ks_row_put(&row, NULL, "Stack", KS_TREE, ks_tree(sleeps ? &stack : &none));
		ks_row_end(&row);
	}
	return result;
}

static const struct ks_view host_view = { "host", KS_LEVEL_VCPUS, .result = list_vms };

static int open_link(void *context KS_UNUSED, size_t index, int32_t vm_pid,
		     struct ks_linked_view *out, struct ks_error *err)
{
	static const struct ks_view views[] = {
		[COUNTS] = { "counts", KS_LEVEL_ROWS, .result = list_vms },
		[STILL] = { "still", KS_LEVEL_ROWS, take_snapshot, .has_only_rows = true,
			    .is_snapshot = true },
	};

	if (index == BROKEN)
		return ks_fail(err, -EPERM, "it is not allowed");
	test.opened++;
	test.vm_pid = vm_pid;
	*out = (struct ks_linked_view){ &views[index], &test.notes };
	return 0;
}

static void close_link(void *context KS_UNUSED)
{
	test.closed++;
}

static const struct ks_link list[] = {
	[COUNTS] = { "x", "Counts", "count" },
	[BROKEN] = { "f", "Broken", "fail" },
	[STILL] = { "t", "Still", "look once" },
};
static const struct ks_links links = { list, KS_ARRAY_LEN(list), open_link, .close = close_link };

/* Keys come through a pipe. The screen is read back from curses, so its output is dropped. */
static int open_tui(void **state KS_UNUSED)
{
	int ends[2], nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

	fflush(stdout);
	memset(&test, 0, sizeof(test));
	test.saved_input = dup(STDIN_FILENO);
	test.saved_output = dup(STDOUT_FILENO);
	assert_int_equal(pipe(ends), 0);
	test.keys = ends[1];
	dup2(ends[0], STDIN_FILENO);
	dup2(nowhere, STDOUT_FILENO);
	close(ends[0]);
	close(nowhere);
	setenv("TERM", "xterm", true);
	setenv("LINES", "24", true);
	setenv("COLUMNS", "80", true);
	KS_TRY(ks_tui_open(&host_view, &test.notes, &links, &test.tui, NULL));
	ks_tui_refresh(test.tui);
	return 0;
}

static int close_tui(void **state KS_UNUSED)
{
	ks_tui_free(test.tui);
	fflush(stdout);
	dup2(test.saved_input, STDIN_FILENO);
	dup2(test.saved_output, STDOUT_FILENO);
	close(test.saved_input);
	close(test.saved_output);
	close(test.keys);
	return test.opened == test.closed ? 0 : -1;
}

static void press(const char *keys)
{
	assert_int_equal(write(test.keys, keys, strlen(keys)), strlen(keys));
	assert_true(ks_tui_take_keys(test.tui));
}

static bool shows(const char *text)
{
	char line[81];

	for (int y = 0; y < LINES; y++)
		if (mvinnstr(y, 0, line, sizeof(line) - 1) != ERR && strstr(line, text))
			return true;
	return false;
}

TEST(a_view_runs_from_its_key_until_esc)
{
	press("j");
	assert_true(shows("xCounts fBroken tStill of db"));
	press("x");
	assert_int_equal(test.vm_pid, 20);
	assert_true(shows("host > db > Counts > rows") && shows("Waiting for the first interval"));
	ks_tui_refresh_link(test.tui);
	ks_tui_refresh(test.tui);
	assert_true(shows("db > Counts") && !shows("web") && !shows("Waiting"));
	press("2\n");
	assert_true(shows("Counts > vCPU 0 > rows"));
	press(ESC);
	press(ESC);
	assert_true(shows("Counts > rows"));
	assert_int_equal(test.closed, 0);
	press(ESC);
	assert_int_equal(test.closed, 1);
	assert_true(shows("host > vCPUs") && shows("web") && shows("of db"));
}

TEST(one_view_replaces_another_and_quitting_closes_it)
{
	press("xt");
	assert_int_equal(test.opened, 2);
	assert_int_equal(test.closed, 1);
	press("23p");
	assert_int_equal(test.snapshots, 1);
	assert_true(shows("host > web > Still") && !ks_tui_is_paused(test.tui));
}

TEST(a_task_opens_to_its_stack_if_it_has_one)
{
	press("t");
	assert_true(shows("+ dd") && shows("  spin") && !shows("io_schedule"));
	press("\n");
	assert_true(shows("io_schedule") && shows("read") && !shows("%"));
}

TEST(a_view_that_cannot_start_says_why)
{
	press("xf");
	assert_int_equal(test.closed, 1);
	press("\n\te<>r234jp");
	assert_true(shows("This view cannot start: it is not allowed."));
	press(ESC);
	assert_true(shows("host > vCPUs"));
}

TEST(a_view_that_fails_later_is_closed_and_says_why)
{
	press("x");
	ks_tui_end_link(test.tui, &(struct ks_error){ .msg = "the VM has ended" });
	assert_int_equal(test.closed, 1);
	assert_true(shows("web > Counts") && shows("This view has stopped: the VM has ended."));
	press("1");
	assert_true(shows("host > VMs"));
}

TEST(no_view_opens_without_a_vm)
{
	press("/none\nx");
	assert_int_equal(test.opened, 0);
	assert_false(shows("xCounts"));
}

#define ON_SCREEN(name) cmocka_unit_test_setup_teardown(name, open_tui, close_tui)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_SCREEN(a_view_runs_from_its_key_until_esc),
		ON_SCREEN(one_view_replaces_another_and_quitting_closes_it),
		ON_SCREEN(a_task_opens_to_its_stack_if_it_has_one),
		ON_SCREEN(a_view_that_cannot_start_says_why),
		ON_SCREEN(a_view_that_fails_later_is_closed_and_says_why),
		ON_SCREEN(no_view_opens_without_a_vm),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
