#include "helpers.h"

#include "capture/bpf/vcpu_maps.h"

#define MS KS_NS_PER_MS

static void assert_near_ms(uint64_t time_ns, uint64_t expected_ms)
{
	assert_in_range(time_ns, expected_ms * MS - expected_ms * MS / 10000, expected_ms * MS);
}

/* A wait of 80 ms, of which 60 were throttled, on a CPU at 40% of its top frequency. */
TEST(a_slow_clock_is_scaled_up_to_wall_time)
{
	assert_near_ms(ks_bpf_wall_time_ns(24 * MS, 32 * MS, 80 * MS), 60);
}

/* The clock catches up when its CPU falls idle, and so may count more than the wall's. */
TEST(a_wait_that_was_all_throttled_has_no_steal)
{
	assert_int_equal(ks_bpf_wall_time_ns(95 * MS, 95 * MS, 80 * MS), 80 * MS);
	assert_int_equal(ks_bpf_wall_time_ns(81 * MS, 80 * MS, 80 * MS), 80 * MS);
}

TEST(the_wall_clock_is_taken_as_it_is)
{
	assert_int_equal(ks_bpf_wall_time_ns(1234567, 80 * MS, 80 * MS), 1234567);
}

TEST(a_wait_of_an_hour_does_not_overflow)
{
	assert_near_ms(ks_bpf_wall_time_ns(900000 * MS, 1800000 * MS, 3600000 * MS), 1800000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_slow_clock_is_scaled_up_to_wall_time),
		cmocka_unit_test(a_wait_that_was_all_throttled_has_no_steal),
		cmocka_unit_test(the_wall_clock_is_taken_as_it_is),
		cmocka_unit_test(a_wait_of_an_hour_does_not_overflow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
