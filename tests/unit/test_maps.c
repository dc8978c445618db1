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

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(mappings_replace_what_they_overlap) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
