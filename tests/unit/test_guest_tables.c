/* A kernel's tables and variables where they are shared, unlisted, not resident, or in a file. */
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "fake_guest.h"
#include "guest/kernel/btf_file.h"
#include "guest/kernel/code.h"
#include "guest/kernel/symbols.h"
#include "helpers.h"

#define PAGE_BYTES 4096
#define MORE_FUNCTIONS 6000

static struct ks_guest_kernel *find(const struct fake_guest *guest)
{
	struct ks_guest_kernel *kernel = NULL;
	struct ks_error err = { 0 };

	if (ks_guest_kernel_find(guest->options.arch, &guest->ram, guest->hint, &kernel, &err))
		fail_msg("%s", err.msg);
	return kernel;
}

static const char *name_at(struct ks_guest_code *code, uint64_t gva)
{
	const struct ks_symbol *function = ks_guest_code_function(code, gva);

	return function ? function->name : "";
}

static void page_out(struct fake_guest *guest, uint64_t gva)
{
	guest->absent_gpa =
		(uint64_t)(fake_at(guest, gva) - guest->bytes) / PAGE_BYTES * PAGE_BYTES;
	guest->absent_bytes = PAGE_BYTES;
}

/* Pages that come in are noticed at the next look, well before the pause is over. */
static void page_in(struct fake_guest *guest, struct ks_guest_kernel *kernel)
{
	assert_false(ks_guest_kernel_retry(kernel, 0));
	guest->absent_bytes = 0;
	assert_true(ks_guest_kernel_retry(kernel, 500 * KS_NS_PER_MS));
}

TEST(equal_tables_are_shared_whatever_kaslr_did_and_others_never)
{
	for (int layout = 0; layout < FAKE_LAYOUTS; layout++) {
		struct fake_guest guests[3];
		struct ks_guest_kernel *kernels[3];
		struct ks_guest_code *codes[3];

		for (size_t i = 0; i < 3; i++) {
			fake_guest_init(&guests[i],
					(struct fake_options){ .kallsyms_layout = layout,
							       .slide = i << 21 });
			/* The last has all else of the others, but one other name. */
			if (i == 2)
				*(uint8_t *)memmem(fake_at(&guests[i], guests[i].kallsyms_gva),
						   16384, "mix", 3) = 'f';
			kernels[i] = find(&guests[i]);
			codes[i] = ks_guest_code_new(kernels[i]);
			assert_true(ks_guest_code_has_orc(codes[i]));
		}
		assert_ptr_equal(kernels[0]->symbols, kernels[1]->symbols);
		assert_ptr_equal(kernels[0]->btf, kernels[1]->btf);
		assert_ptr_equal(codes[0]->image.orc.ips.bytes.data,
				 codes[1]->image.orc.ips.bytes.data);
		/* Each goes on when the one that read the tables is gone. */
		for (size_t i = 0; i < 3; i++) {
			uint64_t gva = fake_function(&guests[i], FAKE_MIX);

			assert_string_equal(name_at(codes[i], gva + 1), i == 2 ? "fix" : "mix");
			assert_int_equal(ks_guest_code_function(codes[i], gva + 1)->start, gva);
			assert_int_equal(ks_guest_code_rule(codes[i], gva).kind, KS_ORC_CALL);
			ks_guest_code_free(codes[i]);
			ks_guest_kernel_free(kernels[i]);
			fake_guest_fini(&guests[i]);
		}
	}
}

TEST(variables_that_kallsyms_lacks_are_found_in_the_code_that_uses_them)
{
	for (int variant = 0; variant < 8; variant++) {
		KS_SCOPED(fake_guest) guest;
		KS_SCOPED(ks_guest_cpus) cpus = { 0 };

		fake_guest_init(&guest, (struct fake_options){
						variant & 1 ? &ks_guest_arm64 : &ks_guest_x86_64,
						variant & 2 ? FAKE_7_0 : FAKE_5_10,
						.no_variables = true, .uses_variables = true });
		if (variant & 4) {
			guest.hint = (struct ks_guest_hint){ 0 };
			guest.ram.unplaced = true;
		}

		KS_AUTO(ks_guest_kernel) kernel = find(&guest);
		KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);

		assert_null(kernel->obstacle);
		assert_string_equal(kernel->release, "6.99-fake");
		assert_int_equal(ks_guest_symbol(kernel, "init_task"), guest.init_task_gva);
		assert_string_equal(name_at(code, guest.module_text_gva), "fs_open");
		ks_guest_cpus_list(kernel, &cpus);
		assert_int_equal(cpus.len, 2);
		assert_int_equal(cpus.items[1].vcpu, 18);
		assert_int_equal(ks_vspace_u64(&kernel->space, cpus.items[1].task_gva),
				 guest.task.gva);
	}
}

TEST(of_two_variables_that_fit_equally_neither_is_taken)
{
	KS_SCOPED(fake_guest) guest;
	uint64_t size;

	fake_guest_init(&guest,
			(struct fake_options){ .no_variables = true, .uses_variables = true });

	KS_AUTO(ks_guest_kernel) before = find(&guest);
	uint64_t both = ks_guest_symbol_range(before, "print_modules", &size);
	uint64_t one = ks_guest_symbol_range(before, "find_module_all", &size);

	/* The second function now uses the other list too. */
	ks_store_u32(fake_at(&guest, one + 20), ks_load_u32(fake_at(&guest, both + 20), false) - 64,
		     false);

	KS_AUTO(ks_guest_kernel) after = find(&guest);

	assert_true(before->at.modules);
	assert_false(after->at.modules);
}

static size_t count_fillers(struct ks_guest_code *code, const struct fake_guest *guest)
{
	size_t named = 0;

	for (size_t i = 0; i < MORE_FUNCTIONS; i++) {
		KS_AUTO_FREE char *right = ks_format("filler_%zu", i);
		const char *found = name_at(code, guest->text_gva + 1024 + 6 * i + 5);

		if (*found)
			assert_string_equal(found, right);
		named += !!*found;
	}
	return named;
}

TEST(symbols_are_used_as_far_as_they_are_resident_and_the_rest_once_it_is)
{
	for (int layout = FAKE_5_10; layout <= FAKE_7_0; layout++) {
		KS_SCOPED(fake_guest) guest;
		size_t partial = 0, needless = 0;

		fake_guest_init(&guest, (struct fake_options){ .kallsyms_layout = layout,
							       .more_functions = MORE_FUNCTIONS });
		for (uint64_t gva = guest.kallsyms_gva; gva < guest.end_gva; gva += PAGE_BYTES) {
			KS_AUTO(ks_guest_kernel) kernel = NULL;
			struct ks_error err;

			page_out(&guest, gva);
			if (ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &kernel,
						 &err)) {
				assert_int_equal(err.code, -ENODATA);
				assert_non_null(strstr(err.msg, "not resident"));
				continue;
			}

			KS_AUTO(ks_guest_code) code = ks_guest_code_new(kernel);
			size_t named = count_fillers(code, &guest);

			assert_in_range(named, MORE_FUNCTIONS - 1100, MORE_FUNCTIONS);
			if (kernel->obstacle)
				assert_non_null(strstr(kernel->obstacle, "resident"));
			if (ks_guest_copy_is_whole(kernel->kallsyms_copy))
				continue;
			needless += kernel->symbols->is_complete;
			assert_true(named == MORE_FUNCTIONS || !kernel->symbols->is_complete);
			partial += named < MORE_FUNCTIONS;
			page_in(&guest, kernel);
			ks_guest_code_refresh(code);
			assert_int_equal(count_fillers(code, &guest), MORE_FUNCTIONS);
			assert_null(kernel->obstacle);
			assert_false(kernel->is_partial);
		}
		assert_in_range(partial, 8, 32);
		/* Only there does the order of names, which we never read, lie among the rest. */
		assert_int_equal(!!needless, layout == FAKE_6_2);
	}
}

TEST(btf_that_comes_in_late_gives_tasks_then)
{
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){ 0 });
	page_out(&guest, guest.btf_gva);

	KS_AUTO(ks_guest_kernel) kernel = find(&guest);

	assert_string_equal(kernel->obstacle, "its BTF is not resident on the host");
	page_in(&guest, kernel);
	assert_null(kernel->obstacle);
	assert_true(ks_guest_shows_tasks(kernel));
}

TEST(a_vcpu_s_root_table_stands_in_for_the_kernel_s_own)
{
	KS_SCOPED(fake_guest) guest;

	fake_guest_init(&guest, (struct fake_options){ 0 });

	uint64_t own_gpa = guest.hint.root_gpa;

	guest.hint.root_gpa = UINT64_C(2) * PAGE_BYTES;
	memcpy(guest.bytes + guest.hint.root_gpa, guest.bytes + own_gpa, PAGE_BYTES);
	page_out(&guest, guest.text_gva + (own_gpa - FAKE_TEXT_GPA));

	KS_AUTO(ks_guest_kernel) kernel = find(&guest);

	/* That process ends. */
	memset(guest.bytes + guest.hint.root_gpa, 0, PAGE_BYTES);
	ks_vspace_forget(&kernel->space);
	assert_null(kernel->obstacle);
	assert_int_equal(ks_vspace_u64(&kernel->space, guest.jiffies_gva), FAKE_FIRST_TICK);
	page_in(&guest, kernel);
	assert_int_equal(kernel->space.root_gpa, own_gpa);
}

TEST(an_absent_page_table_is_not_taken_for_another_system)
{
	KS_SCOPED(fake_guest) guest;
	struct ks_guest_kernel *none;
	struct ks_error err;

	fake_guest_init(&guest, (struct fake_options){ .no_kallsyms = true });
	/* The table below the root was made just after it. */
	page_out(&guest, guest.text_gva + (guest.hint.root_gpa - FAKE_TEXT_GPA) + PAGE_BYTES);
	assert_int_equal(
		ks_guest_kernel_find(&ks_guest_x86_64, &guest.ram, guest.hint, &none, &err),
		-ENODATA);
	assert_non_null(strstr(err.msg, "page tables are not resident"));
}

TEST(tables_without_addresses_are_not_placed_by_a_guess_that_does_not_map_them)
{
	KS_SCOPED(fake_guest) guest;
	size_t at = 0;

	fake_guest_init(&guest,
			(struct fake_options){ .kallsyms_layout = FAKE_7_0, .no_variables = true });
	assert_true(ks_kallsyms_find_tokens((struct ks_span){ guest.bytes, FAKE_RAM_BYTES }, &at));
	for (uint64_t error = 0; error <= 65536; error += 65536) {
		struct ks_image_guess guess = { guest.text_gva - FAKE_TEXT_GPA + error,
						guest.hint.root_gpa };
		KS_AUTO(ks_guest_kernel)
		kernel = ks_guest_kernel_new(&ks_guest_x86_64, &guest.ram, at, guess);

		assert_int_equal(kernel ? kernel->at.stext : 0, error ? 0 : guest.text_gva);
	}
}

/* Entry N holds for the 16 bytes from 16 N on, and has N for its offset. */
TEST(an_orc_rule_is_right_or_unknown_whichever_pages_are_absent)
{
	enum { COUNT = 4000, PAGES = 6 };
	static uint8_t ips[4 * COUNT], entries[6 * COUNT];
	const uint64_t text = 0x100000;

	for (uint32_t i = 0; i < COUNT; i++) {
		ks_store_u32(ips + sizeof(i) * i, (uint32_t)text + 12 * i, false);
		ks_store_u32(entries + (size_t)6 * i, i, false);
		entries[6 * i + 4] = 5;
	}
	for (unsigned int holes = 0; holes < 1 << 2 * PAGES; holes += 7) {
		bool absent[2 * PAGES];
		struct ks_orc_table table = { .ips = { { ips, sizeof(ips) }, absent, 100 },
					      .entries = { { entries, sizeof(entries) },
							   .absent = absent + PAGES } };

		for (size_t page = 0; page < KS_ARRAY_LEN(absent); page++)
			absent[page] = holes >> page & 1;
		for (size_t i = 0; i < COUNT; i += 37) {
			struct ks_orc_rule rule = ks_orc_find(&table, (struct ks_orc_format){ 0 },
							      text + 16 * i + 15);
			bool is_there = ks_sparse_has(&table.ips, 4 * i, 8) &&
					ks_sparse_has(&table.entries, 6 * i, 6);

			assert_int_equal(rule.kind, is_there ? KS_ORC_CALL : KS_ORC_UNKNOWN);
			assert_int_equal(rule.top.offset, is_there ? i : 0);
		}
	}
}

static int open_btf(const void *bytes, size_t size, struct ks_btf_file **out, struct ks_error *err)
{
	char path[] = "/tmp/kvmscope-btf-XXXXXX";
	KS_AUTO_CLOSE int fd = mkstemp(path);

	assert_int_equal(write(fd, bytes, size), size);

	int ret = ks_btf_file_open(path, out, err);

	unlink(path);
	return ret;
}

TEST(a_file_of_btf_is_used_only_if_it_fits)
{
	for (int fits = 0; fits < 2; fits++) {
		KS_SCOPED(fake_guest) donor;
		KS_SCOPED(fake_guest) guest;
		KS_AUTO(ks_btf_file) file = NULL;
		struct ks_error err;

		fake_guest_init(&donor, (struct fake_options){ 0 });
		fake_guest_init(&guest, (struct fake_options){ .no_btf = true,
							       .no_variables = true,
							       .uses_variables = true });

		const uint8_t *btf = fake_at(&donor, donor.btf_gva);
		size_t size = donor.btf_end_gva - donor.btf_gva;

		assert_int_equal(open_btf(btf, size - 1, &file, &err), -EBADMSG);
		assert_int_equal(open_btf(btf, size, &file, &err), 0);
		/* In the other kernel, something else lies where the file has the pid. */
		fake_put(&guest, guest.init_task_gva + 16, fits ? 0 : 120);

		KS_AUTO(ks_guest_kernel) kernel = find(&guest);

		assert_false(ks_guest_shows_tasks(kernel));
		ks_guest_kernel_offer_btf(kernel, file);
		assert_int_equal(ks_guest_shows_tasks(kernel), fits);
		assert_int_equal(!kernel->btf_objection, fits);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(equal_tables_are_shared_whatever_kaslr_did_and_others_never),
		cmocka_unit_test(
			variables_that_kallsyms_lacks_are_found_in_the_code_that_uses_them),
		cmocka_unit_test(of_two_variables_that_fit_equally_neither_is_taken),
		cmocka_unit_test(
			symbols_are_used_as_far_as_they_are_resident_and_the_rest_once_it_is),
		cmocka_unit_test(btf_that_comes_in_late_gives_tasks_then),
		cmocka_unit_test(a_vcpu_s_root_table_stands_in_for_the_kernel_s_own),
		cmocka_unit_test(an_absent_page_table_is_not_taken_for_another_system),
		cmocka_unit_test(
			tables_without_addresses_are_not_placed_by_a_guess_that_does_not_map_them),
		cmocka_unit_test(an_orc_rule_is_right_or_unknown_whichever_pages_are_absent),
		cmocka_unit_test(a_file_of_btf_is_used_only_if_it_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
