/* Symbol tables against a plain search, and the limits on what names and files may grow to. */
#include "helpers.h"

#include <zstd.h>

#include "base/decompress.h"
#include "symbols/demangle.h"
#include "symbols/symtab.h"

TEST(a_table_finds_what_a_plain_search_finds)
{
	for (uint64_t round = 0; round < 64; round++) {
		KS_SCOPED(ks_symtab) table = { 0 };
		uint64_t seed = round, starts[300];
		size_t count = 1 + test_random(&seed, KS_ARRAY_LEN(starts));

		for (size_t i = 0; i < count; i++) {
			starts[i] = test_random(&seed, UINT64_MAX >> round | 1) & ~(uint64_t)15;
			ks_symtab_add(&table, (struct ks_symbol){ starts[i], "name", 8, 0, 'T' });
		}
		ks_symtab_settle(&table);
		for (size_t i = 0; i < count; i++) {
			const struct ks_symbol *found = ks_symtab_find(&table, starts[i] + 7);

			assert_int_equal(found ? found->start : 1, starts[i]);
			assert_null(ks_symtab_find(&table, starts[i] + 8));
		}
	}
}

TEST(a_system_call_has_its_64_bit_name)
{
	const struct ks_symbol wide = { .name = "__x64_sys_pause", .type = 'T' };
	const struct ks_symbol narrow = { .name = "__ia32_sys_pause", .type = 'T' };

	assert_true(ks_symbol_is_better(&wide, &narrow));
	assert_false(ks_symbol_is_better(&narrow, &wide));
}

TEST(a_suffix_survives_demangling)
{
	KS_SCOPED(ks_buf) text = { 0 };

	assert_string_equal(ks_demangle("_Znwm@plt", &text), "operator new@plt");
	assert_null(ks_demangle("main", &text));
}

TEST(a_name_that_doubles_at_each_step_is_left_alone)
{
	KS_SCOPED(ks_buf) name = { 0 };
	KS_SCOPED(ks_buf) text = { 0 };

	ks_buf_format(&name, "_Z1fI1AIiiE");
	for (const char *last = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *last; last++) {
		ks_buf_format(&name, "S0_IS%c_S%c_E", *last, *last);

		KS_AUTO_FREE char *whole = ks_format("%sEvv", ks_buf_text(&name));

		if (*last <= '5')
			assert_non_null(ks_demangle(whole, &text));
		if (*last >= 'F')
			assert_null(ks_demangle(whole, &text));
	}
}

TEST(unpacking_stops_at_its_limit)
{
	const size_t size = (size_t)8 << 20;
	KS_AUTO_FREE void *zeroes = ks_calloc(size, 1);
	KS_SCOPED(ks_buf) out = { 0 };
	uint8_t packed[4096];
	struct ks_span data = { packed, ZSTD_compress(packed, sizeof(packed), zeroes, size, 1) };

	assert_int_equal(ks_decompress(data, size / 8, &out, NULL), -E2BIG);
	assert_true(out.len < size / 4);
	out.len = 0;
	assert_int_equal(ks_decompress(data, size, &out, NULL), 0);
	assert_int_equal(out.len, size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_table_finds_what_a_plain_search_finds),
		cmocka_unit_test(a_system_call_has_its_64_bit_name),
		cmocka_unit_test(a_suffix_survives_demangling),
		cmocka_unit_test(a_name_that_doubles_at_each_step_is_left_alone),
		cmocka_unit_test(unpacking_stops_at_its_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
