#include "helpers.h"

#include "base/cursor.h"
#include "base/histogram.h"
#include "base/interner.h"
#include "base/map.h"
#include "base/text.h"

TEST(map_behaves_as_an_array)
{
	KS_SCOPED(ks_map) map = { 0 };
	void *model[500] = { 0 };
	uint64_t seed = 1;

	for (int step = 0; step < 50000; step++) {
		uint64_t key = test_random(&seed, KS_ARRAY_LEN(model));

		assert_ptr_equal(ks_map_get(&map, key << 40), model[key]);
		if (test_random(&seed, 2)) {
			model[key] = &model[step % 500];
			ks_map_put(&map, key << 40, model[key]);
		} else {
			assert_ptr_equal(ks_map_remove(&map, key << 40), KS_TAKE(model[key]));
		}
	}
}

TEST(interner_numbers_keys_by_first_use)
{
	KS_SCOPED(ks_interner) set = { 0 };

	for (int pass = 0; pass < 2; pass++)
		for (uint32_t i = 0; i < 1000; i++)
			assert_int_equal(ks_intern(&set, &i, sizeof(i)), i);
	assert_int_equal(ks_interner_find(&set, "x", 1), KS_NOT_INTERNED);
	assert_string_equal(ks_intern_string(&set, "x"), "x");
	assert_int_equal(ks_interner_find(&set, "x", 1), 1000);
}

static int compare_u64(const void *a, const void *b)
{
	return KS_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

TEST(percentiles_are_within_two_percent)
{
	for (uint64_t round = 0, seed = 2; round < 200; round++) {
		KS_SCOPED(ks_histogram) whole = { 0 };
		KS_SCOPED(ks_histogram) part = { 0 };
		uint64_t values[300];
		size_t count = 1 + test_random(&seed, KS_ARRAY_LEN(values));

		for (size_t i = 0; i < count; i++) {
			values[i] = test_random(&seed, UINT64_C(2) << test_random(&seed, 50));
			ks_histogram_add(i % 2 ? &whole : &part, values[i]);
		}
		ks_histogram_merge(&whole, &part);
		qsort(values, count, sizeof(*values), compare_u64);
		for (unsigned int percent = 1; percent <= 100; percent++) {
			uint64_t exact = values[(count * percent + 99) / 100 - 1];

			assert_in_range(ks_histogram_percentile(&whole, percent),
					exact - exact / 50, exact + exact / 50);
		}
	}
}

TEST(a_single_value_has_a_bucket_but_takes_no_memory)
{
	KS_SCOPED(ks_histogram) one = { 0 };
	KS_SCOPED(ks_histogram) sum = { 0 };

	ks_histogram_add(&one, 1000);
	ks_histogram_merge(&sum, &one);
	assert_null(one.buckets);
	assert_null(sum.buckets);

	struct ks_histogram_buckets buckets = ks_histogram_buckets(&sum);

	assert_int_equal(buckets.first, ks_histogram_bucket(1000));
	assert_int_equal(buckets.len, 1);
	assert_int_equal(buckets.counts[0], 1);

	ks_histogram_merge(&sum, &one);
	ks_histogram_add(&one, 5);
	ks_histogram_merge(&sum, &one);
	buckets = ks_histogram_buckets(&sum);
	assert_int_equal(buckets.counts[ks_histogram_bucket(1000) - buckets.first], 3);
	assert_int_equal(buckets.counts[ks_histogram_bucket(5) - buckets.first], 1);
}

TEST(cursor_stays_failed)
{
	struct ks_cursor cur = ks_cursor_over("\x01\x02\x03", 3, !KS_HOST_IS_BIG_ENDIAN);
	struct ks_error err;

	assert_int_equal(ks_cursor_u16(&cur), 0x0102);
	assert_int_equal(ks_cursor_check(&cur, "it", &err), 0);
	assert_string_equal(ks_cursor_string(&cur), "");
	assert_int_equal(ks_cursor_u8(&cur), 0);
	assert_int_equal(ks_cursor_check(&cur, "it", &err), -EBADMSG);
}

TEST(cursor_refuses_a_count_that_wraps)
{
	struct ks_cursor cur = ks_cursor_over("12345678", 8, false);

	assert_int_equal(ks_cursor_bound(&cur, (UINT64_C(1) << 61) + 1, 8), 0);
	assert_true(cur.failed);
}

TEST(text_is_made_printable)
{
	KS_SCOPED(ks_buf) out = { 0 };

	assert_string_equal(ks_text_printable(&out, "a\n\xc3\xa9\xc0\x80\xed\xa0\x80\xe2\x82"),
			    "a\\x0a\xc3\xa9\\xc0\\x80\\xed\\xa0\\x80\\xe2\\x82");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(map_behaves_as_an_array),
		cmocka_unit_test(interner_numbers_keys_by_first_use),
		cmocka_unit_test(percentiles_are_within_two_percent),
		cmocka_unit_test(a_single_value_has_a_bucket_but_takes_no_memory),
		cmocka_unit_test(cursor_stays_failed),
		cmocka_unit_test(cursor_refuses_a_count_that_wraps),
		cmocka_unit_test(text_is_made_printable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
