/* Copies of /proc/kallsyms from many guests share the functions of their kernel. */
#include <inttypes.h>

#include "helpers.h"
#include "symbols/kallsyms.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define MODULE UINT64_C(0xffffffffc0000000)
#define SHIFT (UINT64_C(40) << 20)

static struct ks_kallsyms *parse(uint64_t text, const char *name, uint64_t size, const char *module)
{
	struct ks_buf file = { 0 };
	struct ks_kallsyms *syms;

	ks_buf_format(&file, "%" PRIx64 " T _stext\n%" PRIx64 " T %s\n%" PRIx64 " T _etext\n", text,
		      text + 0x100, name, text + 0x100 + size);
	ks_buf_format(&file, "%" PRIx64 " t %s_read\t[%s]\n", MODULE, module, module);
	assert_int_equal(ks_kallsyms_parse(&file, &syms, NULL), 0);
	ks_kallsyms_share(syms);
	return syms;
}

TEST(boots_of_one_kernel_share_its_functions_and_keep_their_own_modules)
{
	struct ks_kallsyms *first = parse(TEXT, "work", 64, "xfs");
	KS_AUTO(ks_kallsyms) second = parse(TEXT + SHIFT, "work", 64, "ext4");

	assert_non_null(first->shared);
	assert_ptr_equal(first->shared, second->shared);
	assert_string_equal(ks_kallsyms_find(first, MODULE).name, "xfs_read");
	ks_kallsyms_free(first);
	assert_int_equal(second->table.symbols.len + second->file.len, 1);
	assert_string_equal(ks_kallsyms_find(second, MODULE).name, "ext4_read");
	assert_string_equal(ks_kallsyms_find(second, TEXT + SHIFT + 0x13f).name, "work");
	assert_int_equal(ks_kallsyms_find(second, TEXT + SHIFT + 0x13f).start,
			 TEXT + SHIFT + 0x100);
	assert_null(ks_kallsyms_find(second, TEXT + 0x100).name);
}

TEST(a_kernel_that_differs_in_one_name_or_size_shares_nothing)
{
	KS_AUTO(ks_kallsyms) first = parse(TEXT, "work", 64, "xfs");
	KS_AUTO(ks_kallsyms) renamed = parse(TEXT, "forged", 64, "xfs");
	KS_AUTO(ks_kallsyms) longer = parse(TEXT, "work", 80, "xfs");

	assert_string_equal(ks_kallsyms_find(renamed, TEXT + 0x100).name, "forged");
	assert_null(ks_kallsyms_find(first, TEXT + 0x140).name);
	assert_string_equal(ks_kallsyms_find(longer, TEXT + 0x140).name, "work");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			boots_of_one_kernel_share_its_functions_and_keep_their_own_modules),
		cmocka_unit_test(a_kernel_that_differs_in_one_name_or_size_shares_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
