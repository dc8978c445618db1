#include "capture/guests/bpf_regions.h"
#include "helpers.h"

#define PAGE 4096

/* DIMMs follow each other in the guest, and lie apart and in falling order in the VMM. */
static struct ks_ram dimms(uint64_t count)
{
	struct ks_ram ram = { .source.page_bytes = PAGE };

	for (uint64_t i = 0; i < count; i++) {
		uint64_t number = i * 7 % count;

		ks_ram_add(&ram, (struct ks_ram_region){ number * PAGE, (count - number) * 2 * PAGE,
							 PAGE });
	}
	return ram;
}

/* Returns the first place of the guest's run, or -1 if there is no room. */
static int place(struct ks_bpf_regions *all, uint64_t kvm, uint64_t count, bool expects_new)
{
	KS_SCOPED(ks_ram) ram = dimms(count);
	bool is_new = false;
	const struct ks_region_run *run = ks_bpf_regions_place(all, kvm, &ram, &is_new);

	if (!run)
		return -1;
	assert_int_equal(is_new, expects_new);
	assert_int_equal(run->count, count);
	return (int)run->first;
}

TEST(every_dimm_is_found_whatever_their_order)
{
	KS_SCOPED(ks_ram) ram = dimms(255);

	for (uint64_t number = 0; number < 255; number++)
		assert_int_equal(ks_ram_region_of(&ram, number * PAGE + 5)->hva,
				 (255 - number) * 2 * PAGE);
	assert_null(ks_ram_region_of(&ram, UINT64_C(255) * PAGE));
}

TEST(a_new_run_overlaps_no_other_nor_its_own_last)
{
	KS_SCOPED(ks_bpf_regions) all = { .capacity = 100 };

	assert_int_equal(place(&all, 1, 40, true), 0);
	assert_int_equal(place(&all, 2, 3, true), 40);
	assert_int_equal(place(&all, 1, 40, false), 0);
	assert_int_equal(place(&all, 1, 41, true), 43);
	assert_int_equal(place(&all, 3, 30, true), 0);
	assert_int_equal(place(&all, 4, 15, true), 84);
	assert_int_equal(place(&all, 5, 11, true), -1);
	assert_int_equal(place(&all, 1, 43, true), -1);
	assert_int_equal(place(&all, 1, 41, false), 43);
	ks_bpf_regions_remove(&all, 2);
	assert_int_equal(place(&all, 5, 11, true), 30);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_dimm_is_found_whatever_their_order),
		cmocka_unit_test(a_new_run_overlaps_no_other_nor_its_own_last),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
