/* What a kernel's structs lack or rename costs only the step that needs it. */
#include "fake_guest.h"
#include "guest/kernel/code.h"
#include "guest/user/page_cache.h"
#include "guest/user/paths.h"
#include "helpers.h"

enum step {
	TASKS = 1,
	MODULES = 2,
	MAPPINGS = 4,
	PATHS = 8,
	BUILD_IDS = 16,
	PAGE_CACHE = 32,
	CGROUPS = 64,
	ALL_STEPS = 127,
};

static struct ks_guest_kernel *find(const struct fake_guest *guest)
{
	struct ks_guest_kernel *kernel;

	assert_int_equal(
		ks_guest_kernel_find(guest->options.arch, &guest->ram, guest->hint, &kernel, NULL),
		0);
	return kernel;
}

static int steps_that_work(struct ks_guest_kernel *kernel, const struct fake_guest *guest)
{
	KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);
	const struct ks_symbol *function = ks_guest_code_function(code, guest->module_text_gva);
	struct ks_guest_task task = guest->task;
	struct ks_guest_mapping mapping = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };
	uint64_t word;

	task.exec_id = ks_guest_task_exec_id(kernel, task.gva);

	bool is_mapped = ks_guest_mapping_find(kernel, &task, FAKE_USER_GVA + 0x1000, &mapping);

	return TASKS * ks_guest_shows_tasks(kernel) |
	       MODULES * (function && !strcmp(function->name, "fs_open") && function->type == 'T') |
	       MAPPINGS * is_mapped |
	       PATHS * (is_mapped && ks_guest_file_path(kernel, mapping.file_gva, &text)) |
	       BUILD_IDS * (is_mapped && ks_guest_mapping_build_id(kernel, &task, &mapping).len) |
	       PAGE_CACHE * ks_page_cache_read(kernel, guest->cache_gva, 0, &word, sizeof(word),
					       &(struct ks_xarray_leaf){ 0 }) |
	       CGROUPS * ks_guest_cgroup_path(kernel, task.cgroup_gva, &text);
}

TEST(a_missing_member_costs_only_its_own_step)
{
	static const struct {
		const char *member;
		int lost;
	} cases[] = {
		{ "self_exec_id", 0 },
		{ "stack", 0 },
		{ "comm", TASKS },
		{ "pgd", BUILD_IDS },
		{ "symtab", MODULES },
		{ "d_parent", PATHS },
		{ "kn", CGROUPS },
		{ "host", PAGE_CACHE },
		{ "vm_pgoff", MAPPINGS | PATHS | BUILD_IDS },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(fake_guest) guest;

		fake_guest_init(&guest, (struct fake_options){ .lacks = cases[i].member,
							       .page_cache = true });

		KS_AUTO(ks_guest_kernel) kernel = find(&guest);

		assert_int_equal(steps_that_work(kernel, &guest), ALL_STEPS & ~cases[i].lost);
	}
}

TEST(rhel_8_loses_nothing)
{
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){ .kallsyms_layout = FAKE_4_19,
						       .orc = FAKE_ORC_OLD,
						       .rb_tree = true,
						       .rhel_8 = true,
						       .page_cache = true });

	KS_AUTO(ks_guest_kernel) kernel = find(&guest);

	assert_int_equal(steps_that_work(kernel, &guest), ALL_STEPS);
	/* The retired member is 0, and a hidden one of the same name comes before the true stack.
	 */
	assert_int_equal(ks_guest_task_exec_id(kernel, guest.task.gva), 1);
	assert_int_equal(ks_vspace_u64(&kernel->space, guest.task.gva + kernel->layout.task.stack),
			 guest.task.stack_gva);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_missing_member_costs_only_its_own_step),
		cmocka_unit_test(rhel_8_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
