#include <sys/mman.h>
#include <unistd.h>

#include "capture/guests/vmm_memory.h"
#include "fake_guest.h"
#include "guest/kernel/code.h"
#include "guest/user/paths.h"
#include "helpers.h"

static struct ks_guest_kernel *find(const struct fake_guest *guest, bool with_hint)
{
	struct ks_guest_hint hint = with_hint ? guest->hint : (struct ks_guest_hint){ 0 };
	struct ks_guest_kernel *kernel = NULL;
	struct ks_error err = { 0 };

	if (ks_guest_kernel_find(guest->options.arch, &guest->ram, hint, &kernel, &err))
		fail_msg("%s", err.msg);
	return kernel;
}

static void assert_whole(struct ks_guest_kernel *kernel, const struct fake_guest *guest)
{
	KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);
	KS_SCOPED(ks_guest_cpus) cpus = { 0 };

	assert_null(kernel->obstacle);
	assert_string_equal(kernel->release, "6.99-fake");
	assert_string_equal(ks_guest_code_function(code, fake_return(guest, FAKE_MIX, 0))->name,
			    "mix");
	assert_string_equal(ks_guest_code_function(code, guest->module_text_gva + 255)->name,
			    "fs_helper");
	assert_null(ks_guest_code_function(code, guest->module_text_gva + 256));
	assert_true(ks_guest_shows_tasks(kernel));
	ks_guest_cpus_list(kernel, &cpus);
	assert_int_equal(cpus.len, 2);
	assert_int_equal(cpus.items[1].vcpu, 18);
	assert_int_equal(ks_vspace_u64(&kernel->space, cpus.items[1].task_gva), guest->task.gva);
}

TEST(a_kernel_is_found_with_any_paging_and_with_or_without_help)
{
	for (int variant = 0; variant < 4 * FAKE_LAYOUTS; variant++) {
		KS_SCOPED(fake_guest) guest;

		fake_guest_init(&guest, (struct fake_options){
						variant % 2 ? &ks_guest_arm64 : &ks_guest_x86_64,
						variant / 4, .five_levels = variant & 2 });
		for (int help = 0; help < 3; help++) {
			/* With no help at all, only the VMM's mapping is known, which may lie
			 * anywhere. */
			if (help == 2) {
				const size_t hva = FAKE_RAM_BYTES + 0x3000;

				guest.ram.unplaced = true;
				guest.bytes = ks_realloc(guest.bytes, 3, FAKE_RAM_BYTES);
				memcpy(guest.bytes + hva, guest.bytes, FAKE_RAM_BYTES);
				guest.ram.regions.items->gpa = guest.ram.regions.items->hva = hva;
			}

			KS_AUTO(ks_guest_kernel) kernel = find(&guest, !help);

			assert_whole(kernel, &guest);
		}
	}
}

/* The PAT bit is the lowest of a large page's address, and in a small page marks no size. */
TEST(the_pat_bit_is_no_part_of_an_address_in_any_size_of_page)
{
	static const struct {
		unsigned int shift;
		uint64_t flags;
	} sizes[] = { { 12, 0x81 }, { 21, 0x1081 }, { 30, 0x1081 } };
	const uint64_t page_gpa = UINT64_C(5) << 30, no_execute = UINT64_C(1) << 63;

	for (size_t i = 0; i < KS_ARRAY_LEN(sizes); i++) {
		KS_SCOPED(fake_guest) guest;

		fake_guest_init(&guest, (struct fake_options){ .arch = &ks_guest_x86_64 });

		struct ks_vspace space = { .ram = &guest.ram, .paging = ks_guest_x86_64.pagings };
		uint64_t table = 0, last = (UINT64_C(1) << sizes[i].shift) - 1;

		for (unsigned int shift = 39; shift > sizes[i].shift; shift -= 9, table += 4096)
			ks_store_u64(guest.bytes + table, (table + 4096) | 1, false);
		ks_store_u64(guest.bytes + table, no_execute | page_gpa | sizes[i].flags, false);
		assert_int_equal(ks_vspace_translate(&space, 0), page_gpa);
		assert_int_equal(ks_vspace_translate(&space, last), page_gpa + last);
	}
}

TEST(a_stale_or_isolated_root_still_leads_to_the_kernel)
{
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){ 0 });
	for (uint64_t root = 0x1000; root < FAKE_RAM_BYTES; root += FAKE_TEXT_GPA) {
		guest.hint.root_gpa = root;

		KS_AUTO(ks_guest_kernel) kernel = find(&guest, true);

		assert_whole(kernel, &guest);
	}
}

/* A guest of a TiB, in which all but the fake's own pages are resident and empty. */
struct large_ram {
	const struct fake_guest *guest;
	size_t pages_asked;
};

static void count_resident(void *context, uint64_t hva KS_UNUSED, size_t count, bool *out)
{
	((struct large_ram *)context)->pages_asked += count;
	memset(out, true, count);
}

static bool copy_or_clear(void *context, uint64_t hva, void *to, size_t size)
{
	const struct fake_guest *guest = ((struct large_ram *)context)->guest;

	memset(to, 0, size);
	if (hva < FAKE_RAM_BYTES)
		memcpy(to, guest->bytes + hva, KS_MIN(size, FAKE_RAM_BYTES - hva));
	return true;
}

TEST(with_a_hint_the_work_does_not_grow_with_ram)
{
	KS_SCOPED(fake_guest) guest;
	size_t asked[4];

	fake_guest_init(&guest, (struct fake_options){ 0 });
	for (size_t i = 0; i < KS_ARRAY_LEN(asked); i++) {
		struct large_ram large = { .guest = &guest };

		/* As on Intel: CR3 is stale, but KVM knows where a variable is. */
		if (i == 2)
			guest.hint =
				(struct ks_guest_hint){ 0x1000, .data_gpa = FAKE_RAM_BYTES - 8 };
		guest.ram.source =
			(struct ks_ram_source){ count_resident, copy_or_clear, &large, 4096 };
		guest.ram.regions.items->size = UINT64_C(1) << (i % 2 ? 40 : 28);
		ks_guest_kernel_free(find(&guest, true));
		asked[i] = large.pages_asked;
	}
	assert_int_equal(asked[0], asked[1]);
	assert_int_equal(asked[2], asked[3]);
}

TEST(with_a_hint_the_work_does_not_depend_on_kaslr)
{
	for (int five_levels = 0; five_levels < 2; five_levels++) {
		size_t copies[2];

		for (size_t i = 0; i < KS_ARRAY_LEN(copies); i++) {
			KS_SCOPED(fake_guest) guest;

			fake_guest_init(&guest, (struct fake_options){ .five_levels = five_levels,
								       .slide = i * 512 << 20 });
			ks_guest_kernel_free(find(&guest, true));
			copies[i] = guest.copies;
		}
		assert_int_equal(copies[0], copies[1]);
	}
}

TEST(a_quick_search_leaves_a_large_ram_alone)
{
	struct ks_guest_hint hint = { .skip_full_scan = true };
	KS_SCOPED(fake_guest) guest;
	struct large_ram large = { .guest = &guest };
	struct ks_guest_kernel *kernel;

	fake_guest_init(&guest, (struct fake_options){ 0 });
	guest.ram.source = (struct ks_ram_source){ count_resident, copy_or_clear, &large, 4096 };
	assert_int_equal(ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, hint, &kernel, NULL),
			 0);
	ks_guest_kernel_free(kernel);

	guest.ram.regions.items->size = UINT64_C(1) << 40;
	large.pages_asked = 0;
	assert_int_equal(ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, hint, &kernel, NULL),
			 -ENOENT);
	assert_int_equal(large.pages_asked, 0);
}

TEST(reading_a_process_faults_no_page_in)
{
	const size_t page = (size_t)getpagesize(), count = 16;
	uint8_t *shared =
		mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	KS_AUTO_FREE uint8_t *copy = ks_calloc(count, page);
	struct ks_vmm_memory *memory;
	uint8_t resident[16];

	memset(shared + 3 * page, 7, 2 * page);
	assert_int_equal(ks_vmm_memory_open(getpid(), &memory, NULL), 0);

	KS_SCOPED(ks_ram) ram = { .source = ks_vmm_memory_source(memory) };

	ks_ram_add(&ram, (struct ks_ram_region){ 8 * page, (uintptr_t)shared, count * page });
	memset(copy, 1, count * page);
	assert_int_equal(ks_ram_read_some(&ram, 7 * page + 5, copy, count * page), 2 * page);
	for (size_t at = 0; at < count * page; at++)
		assert_int_equal(copy[at], at + 5 >= 4 * page && at + 5 < 6 * page ? 7 : 0);
	assert_int_equal(mincore(shared, count * page, resident), 0);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(resident[i] & 1, i == 3 || i == 4);
	ks_vmm_memory_free(memory);
	munmap(shared, count * page);
}

TEST(each_lack_is_named)
{
	static const struct {
		struct fake_options options;
		const char *reason;
	} cases[] = {
		{ { .no_btf = true }, "CONFIG_DEBUG_INFO_BTF" },
		{ { .no_variables = true }, "CONFIG_KALLSYMS_ALL" },
		{ { .no_variables = true, .kallsyms_layout = FAKE_7_0 }, "CONFIG_KALLSYMS_ALL" },
	};
	KS_SCOPED(fake_guest) guest;
	struct ks_guest_kernel *none;
	struct ks_error err;

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		fake_guest_init(&guest, cases[i].options);

		KS_AUTO(ks_guest_kernel) kernel = find(&guest, true);
		KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);

		assert_non_null(strstr(kernel->obstacle, cases[i].reason));
		assert_string_equal(
			ks_guest_code_function(code, fake_function(&guest, FAKE_COPY))->name,
			"copy");
		assert_false(ks_guest_shows_tasks(kernel));
		fake_guest_fini(&guest);
	}
	fake_guest_init(&guest, (struct fake_options){ .no_kallsyms = true });
	assert_int_equal(
		ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &none, &err),
		-ENOENT);
	assert_non_null(strstr(err.msg, "it runs Linux, but"));
	memset(guest.bytes, 0, FAKE_RAM_BYTES);
	assert_int_equal(
		ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &none, &err),
		-ENOENT);
	assert_non_null(strstr(err.msg, "no 64-bit Linux"));
}

TEST(a_kernel_that_is_not_resident_is_not_said_to_lack_anything)
{
	KS_SCOPED(fake_guest) guest;
	struct ks_guest_kernel *none;
	struct ks_error err;

	fake_guest_init(&guest, (struct fake_options){ 0 });
	guest.absent_gpa = FAKE_TEXT_GPA + (guest.end_gva - guest.text_gva) / 4096 * 4096 - 4096;
	guest.absent_bytes = FAKE_RAM_BYTES - guest.absent_gpa;
	assert_int_equal(
		ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &none, &err),
		-ENODATA);
	assert_non_null(strstr(err.msg, "1 of the 2 MiB of its kernel are not resident"));

	guest.absent_gpa = 0;
	guest.absent_bytes = FAKE_RAM_BYTES;
	assert_int_equal(
		ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &none, &err),
		-ENODATA);
	assert_non_null(strstr(err.msg, "page tables are not resident"));
}

TEST(the_ticks_of_a_kernel_that_lists_no_variables_are_found_in_its_code)
{
	for (int variant = 0; variant < 4; variant++) {
		KS_SCOPED(fake_guest) guest;

		fake_guest_init(&guest, (struct fake_options){ variant % 2 ? &ks_guest_arm64
									   : &ks_guest_x86_64,
							       .no_variables = true });

		KS_AUTO(ks_guest_kernel) kernel = find(&guest, variant & 2);

		fake_add(&guest, guest.jiffies_gva, 7);
		assert_int_equal(ks_guest_ticks(kernel), FAKE_FIRST_TICK + 7);
	}
}

TEST(modules_have_their_letters_and_come_and_go)
{
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_kernel) kernel = find(&guest, true);
	KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);
	KS_SCOPED(ks_guest_modules) modules = { 0 };

	assert_int_equal(ks_guest_code_function(code, guest.module_text_gva)->type, 'T');
	assert_int_equal(ks_guest_code_function(code, guest.module_text_gva + 64)->type, 't');
	assert_string_equal(ks_guest_code_text(code, guest.module_text_gva)->module.name, "fakefs");

	fake_put(&guest, guest.module_gva, 2); /* going */
	ks_guest_code_refresh(code);
	assert_null(ks_guest_code_function(code, guest.module_text_gva));

	fake_put(&guest, guest.module_gva + 8, guest.module_gva + 8);
	fake_put(&guest, guest.module_gva + 16, guest.module_gva + 8);
	assert_false(ks_guest_modules_list(kernel, &modules));
}

TEST(a_failed_read_of_the_size_that_a_guest_chose_holds_no_memory)
{
	KS_SCOPED(fake_guest) guest;
	KS_SCOPED(ks_buf) names = { 0 };

	fake_guest_init(&guest, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_kernel) kernel = find(&guest, true);

	assert_false(ks_vspace_read_buf(&kernel->space, guest.text_gva, FAKE_RAM_BYTES, &names));
	assert_int_equal(names.cap, 0);
}

TEST(an_address_leads_to_its_file_in_either_tree)
{
	for (int rb_tree = 0; rb_tree < 2; rb_tree++) {
		KS_SCOPED(fake_guest) guest;

		fake_guest_init(&guest, (struct fake_options){ .rb_tree = rb_tree });

		KS_AUTO(ks_guest_kernel) kernel = find(&guest, true);
		KS_SCOPED(ks_buf) path = { 0 };
		struct ks_guest_mapping found;

		assert_false(ks_guest_mapping_find(kernel, &guest.task, FAKE_USER_GVA - 1, &found));
		assert_false(
			ks_guest_mapping_find(kernel, &guest.task, FAKE_USER_GVA + 0x2000, &found));
		assert_true(
			ks_guest_mapping_find(kernel, &guest.task, FAKE_USER_GVA + 0x1fff, &found));
		assert_true(found.is_code);
		assert_int_equal(found.offset, 0x1000);
		assert_true(ks_guest_file_path(kernel, found.file_gva, &path));
		assert_string_equal(ks_buf_text(&path), "/mnt/bin/app");

		struct ks_build_id id = ks_guest_mapping_build_id(kernel, &guest.task, &found);

		assert_string_equal(ks_build_id_hex(&id).text, "12345678");
		memcpy(fake_at(&guest, guest.file_name_gva), "..", 3);
		assert_false(ks_guest_file_path(kernel, found.file_gva, &path));
		guest.task.exec_id++;
		assert_false(ks_guest_mapping_find(kernel, &guest.task, FAKE_USER_GVA, &found));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_kernel_is_found_with_any_paging_and_with_or_without_help),
		cmocka_unit_test(the_pat_bit_is_no_part_of_an_address_in_any_size_of_page),
		cmocka_unit_test(a_stale_or_isolated_root_still_leads_to_the_kernel),
		cmocka_unit_test(with_a_hint_the_work_does_not_grow_with_ram),
		cmocka_unit_test(with_a_hint_the_work_does_not_depend_on_kaslr),
		cmocka_unit_test(a_quick_search_leaves_a_large_ram_alone),
		cmocka_unit_test(reading_a_process_faults_no_page_in),
		cmocka_unit_test(each_lack_is_named),
		cmocka_unit_test(a_kernel_that_is_not_resident_is_not_said_to_lack_anything),
		cmocka_unit_test(
			the_ticks_of_a_kernel_that_lists_no_variables_are_found_in_its_code),
		cmocka_unit_test(modules_have_their_letters_and_come_and_go),
		cmocka_unit_test(a_failed_read_of_the_size_that_a_guest_chose_holds_no_memory),
		cmocka_unit_test(an_address_leads_to_its_file_in_either_tree),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
