/* A made-up guest's devices: their names, addresses and statistics. */
#include "capture/guests/device_description.h"
#include "fake_devices.h"
#include "guest/devices/counters.h"
#include "helpers.h"

enum { FUNCTION, PLATFORM, DM, VDA, ETH, DEVICES };

static void init_and_list(struct fake_devices *fake)
{
	fake_devices_init(fake);
	assert_null(ks_guest_devices_list(&fake->devices));
	assert_int_equal(fake->devices.list.len, DEVICES);
}

static struct ks_guest_counters counters_of(const struct fake_devices *fake, size_t index)
{
	struct ks_guest_counters counters;

	assert_true(
		ks_guest_counters_read(&fake->devices, fake->devices.list.items[index], &counters));
	return counters;
}

static void assert_meaning(const struct ks_device_map *map, uint64_t gpa, const char *expected)
{
	KS_SCOPED(ks_buf) text = { 0 };

	ks_device_map_meaning(map, (struct ks_access){ KS_SPACE_PC_MMIO, ks_access_key(gpa, true) },
			      &text);
	assert_string_equal(ks_buf_text(&text), expected);
}

TEST(addresses_get_the_names_of_their_devices)
{
	KS_SCOPED(fake_devices) fake;
	KS_SCOPED(ks_device_map) map = { 0 };

	init_and_list(&fake);
	ks_guest_devices_map(&fake.devices, &map);
	assert_meaning(&map, FAKE_BAR_GPA + 0x3004, "vda queue 1 doorbell");
	assert_meaning(&map, FAKE_BAR_GPA + 0x3008, "vda BAR 0");
	assert_meaning(&map, FAKE_BAR_GPA + 0x4000, "");
	assert_meaning(&map, FAKE_MMIO_GPA + 0x50, "eth0 doorbell");
	assert_meaning(&map, 0xfed000f0, "HPET main counter");
	assert_string_equal(map.devices.items[VDA].driver, "virtio_blk");
	assert_string_equal(map.devices.items[VDA].address, "0000:00:04.0");
	assert_true(map.devices.items[DM].is_stacked && !map.devices.items[VDA].is_stacked);
}

TEST(statistics_are_summed_over_the_cpus)
{
	KS_SCOPED(fake_devices) fake;

	init_and_list(&fake);
	fake.vda_stats[FAKE_REQUESTS] = 3;
	fake.vda_stats[FAKE_CPU_WORDS + FAKE_REQUESTS] = 4;
	fake.vda_stats[FAKE_SECTORS + 1] = 8;
	fake.vda_stats[FAKE_WAIT + 1] = 1000;
	fake.vda_stats[FAKE_WAIT + 3] = 900; /* a flush is in its write's time too */
	fake.vda_stats[FAKE_USAGE] = 9;
	fake.vda_stats[FAKE_CPU_WORDS + FAKE_USAGE] = (uint64_t)-7;
	fake.dm_stats[FAKE_IN_FLIGHT + 1] = 5;
	*fake.interrupts = 11;
	*fake.sent_packets = 12;

	struct ks_guest_counters vda = counters_of(&fake, VDA);

	assert_int_equal(vda.reads, 7);
	assert_int_equal(vda.written_bytes, 4096);
	assert_int_equal(vda.wait_ns, 1000);
	assert_int_equal(vda.in_flight, 2);
	assert_int_equal(counters_of(&fake, DM).in_flight, 5);
	assert_int_equal(counters_of(&fake, FUNCTION).interrupts, 11);
	assert_int_equal(counters_of(&fake, ETH).writes, 12);

	fake.vda_stats[FAKE_USAGE] = 6;
	assert_int_equal(counters_of(&fake, VDA).in_flight, 0);
}

TEST(what_is_gone_or_not_resident_has_no_statistics)
{
	KS_SCOPED(fake_devices) fake;
	struct ks_guest_counters counters;

	init_and_list(&fake);

	const struct ks_guest_device *vda = fake.devices.list.items[VDA];

	fake.absent_gpa = (uint64_t)((uint8_t *)fake.vda_stats - fake.bytes) / 4096 * 4096;
	assert_false(ks_guest_counters_read(&fake.devices, vda, &counters));
	fake.absent_gpa = *fake.vda_node = 0;
	assert_false(ks_guest_counters_read(&fake.devices, vda, &counters));
}

TEST(a_tree_with_a_circle_leaves_the_last_list)
{
	KS_SCOPED(fake_devices) fake;

	init_and_list(&fake);

	uint64_t child_gva = fake.block_folder[5];

	ks_store_u64(fake.bytes + (child_gva - fake_devices_gva(&fake, fake.bytes)), child_gva,
		     false);
	assert_non_null(strstr(ks_guest_devices_list(&fake.devices), "is changing"));
	assert_int_equal(fake.devices.list.len, DEVICES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(addresses_get_the_names_of_their_devices),
		cmocka_unit_test(statistics_are_summed_over_the_cpus),
		cmocka_unit_test(what_is_gone_or_not_resident_has_no_statistics),
		cmocka_unit_test(a_tree_with_a_circle_leaves_the_last_list),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
