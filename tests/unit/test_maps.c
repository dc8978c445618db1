#include "helpers.h"

#include "machine/model/machine.h"

enum { SPACE = 64 };

TEST(mappings_replace_what_they_overlap)
{
	KS_SCOPED(ks_maps) maps = { 0 };
	static struct ks_dso dsos[3];
	struct ks_mapping model[SPACE] = { 0 };
	uint64_t seed = 3;

	for (int step = 0; step < 3000; step++) {
		uint64_t start = test_random(&seed, SPACE), which = test_random(&seed, 4);
		struct ks_mapping fresh = { start, start + test_random(&seed, SPACE + 1 - start),
					    test_random(&seed, 1000),
					    which ? &dsos[which - 1] : NULL };

		ks_maps_insert(&maps, fresh);
		for (uint64_t at = 0; at < SPACE; at++) {
			const struct ks_mapping *found = ks_maps_find(&maps, at);

			if (at >= fresh.start && at < fresh.end)
				model[at] = fresh;
			assert_ptr_equal(found ? found->dso : NULL, model[at].dso);
			if (found)
				assert_int_equal(found->offset - found->start,
						 model[at].offset - model[at].start);
		}
	}
}

enum { LARGE_SPACE = 4096 };

static void check_neighbours(const struct ks_maps *maps)
{
	const struct ks_mapping *previous = NULL;
	size_t count = 0;

	KS_MAPS_FOR_EACH(mapping, maps) {
		uint64_t gap = previous ? previous->end : 0;

		assert_true(gap <= mapping->start && mapping->start < mapping->end);
		assert_ptr_equal(ks_maps_first_ending_after(maps, gap), mapping);
		assert_ptr_equal(ks_maps_last_starting_before(maps, mapping->start), previous);
		assert_false(ks_maps_overlap(maps, gap, mapping->start));
		assert_true(ks_maps_overlap(maps, gap, mapping->start + 1));
		if (previous)
			assert_int_equal(ks_maps_next_start(maps, previous->start, UINT64_MAX),
					 mapping->start);
		previous = mapping;
		count++;
	}
	assert_int_equal(count, maps->count);
	assert_ptr_equal(ks_maps_last_starting_before(maps, UINT64_MAX), previous);
}

/* Thousands of small mappings split blocks, and then a large one takes several blocks away. */
TEST(many_mappings_agree_with_a_model)
{
	KS_SCOPED(ks_maps) maps = { 0 };
	static struct ks_dso dsos[3];
	static struct ks_mapping model[LARGE_SPACE];
	size_t most_blocks = 0;
	uint64_t seed = 4;

	for (int step = 1; step <= 60000; step++) {
		uint64_t start = test_random(&seed, LARGE_SPACE), which = test_random(&seed, 4);
		uint64_t size = 1 + test_random(&seed, step % 1000 ? 3 : LARGE_SPACE);
		struct ks_mapping fresh = { start, KS_MIN(start + size, LARGE_SPACE), start * 7,
					    which ? &dsos[which - 1] : NULL };

		ks_maps_insert(&maps, fresh);
		for (uint64_t at = fresh.start; at < fresh.end; at++)
			model[at] = fresh;
		most_blocks = KS_MAX(most_blocks, maps.blocks.len);
		if (step % 500)
			continue;

		KS_SCOPED(ks_maps) copy = { 0 };

		ks_maps_copy(&copy, &maps);
		check_neighbours(&copy);
		for (uint64_t at = 0; at < LARGE_SPACE; at++) {
			const struct ks_mapping *found = ks_maps_find(&maps, at);

			assert_ptr_equal(found ? found->dso : NULL, model[at].dso);
			if (found)
				assert_int_equal(found->offset - found->start,
						 model[at].offset - model[at].start);
		}
	}
	assert_true(most_blocks >= 8);
	ks_maps_insert(&maps, (struct ks_mapping){ 0, LARGE_SPACE, .dso = NULL });
	assert_int_equal(maps.blocks.len, 0);
	check_neighbours(&maps);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(mappings_replace_what_they_overlap),
		cmocka_unit_test(many_mappings_agree_with_a_model),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
