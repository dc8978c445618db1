/* The tracker of a guest's kernel, on made-up guests and a made-up clock. */
#include "capture/guests/guest_tracker.h"
#include "fake_guest.h"
#include "helpers.h"

#define FIRMWARE_GVA 0xfff0
#define PROGRAM_GVA 0x401000
#define OTHER_SLIDE ((uint64_t)32 << 20)

static struct {
	struct fake_guest *running; /* what a search finds; NULL for nothing */
	int failure;
	unsigned int searches;
	uint64_t now_ns, search_ns, resident_bytes;
} world;

static int open_fake(int32_t pid KS_UNUSED, struct ks_guest_bpf *bpf KS_UNUSED,
		     bool skip_full_scan KS_UNUSED, struct ks_guest **out, struct ks_error *err)
{
	const struct fake_guest *fake = world.running;
	struct ks_guest_kernel *kernel;

	world.searches++;
	world.now_ns += world.search_ns;
	if (!fake)
		return ks_fail(err, world.failure, "there is none");
	KS_TRY(ks_guest_kernel_find(fake->options.arch, &fake->ram, fake->hint, &kernel, err));
	*out = KS_NEW(struct ks_guest);
	**out = (struct ks_guest){ .image_fd = -1, kernel, .code = ks_guest_code_new(kernel) };
	return 0;
}

static uint64_t fake_now_ns(void)
{
	return world.now_ns;
}

static uint64_t fake_resident_bytes(int32_t pid KS_UNUSED)
{
	return world.resident_bytes;
}

static struct ks_guest_tracker *track(struct fake_guest *fake)
{
	static struct ks_guest_finder finder = { .lowest_linux_gva = KS_X86_KERNEL_MAP_GVA,
						 .open = open_fake,
						 .now_ns = fake_now_ns,
						 .resident_bytes = fake_resident_bytes };

	memset(&world, 0, sizeof(world));
	world.running = fake;
	world.failure = -ENOENT;
	world.now_ns = KS_NS_PER_S;

	struct ks_guest_tracker *tracker = ks_guest_tracker_new(&finder, 1);

	assert_int_equal(ks_guest_tracker_wait(tracker, false), !!fake);
	return tracker;
}

/* A round after @ms, with a sample at @gva. Returns whether it showed a reboot. */
static bool run_round(struct ks_guest_tracker *tracker, unsigned int ms, uint64_t gva)
{
	world.now_ns += ms * KS_NS_PER_MS;
	ks_guest_tracker_see(tracker, gva);

	bool has_rebooted = ks_guest_tracker_update(tracker).has_rebooted;

	ks_guest_tracker_wait(tracker, false);
	return has_rebooted;
}

static unsigned int rounds_until_reboot(struct ks_guest_tracker *tracker, uint64_t gva)
{
	for (unsigned int rounds = 1; rounds < 100; rounds++)
		if (run_round(tracker, 200, gva))
			return rounds;
	return 0;
}

TEST(many_rounds_within_one_tick_cast_no_doubt)
{
	KS_SCOPED(fake_guest) fake;

	fake_guest_init(&fake, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_tracker) tracker = track(&fake);

	for (int round = 1; round < 5000; round++) {
		fake_add(&fake, fake.jiffies_gva, round % 10 == 0);
		assert_false(run_round(tracker, 1, PROGRAM_GVA));
		assert_false(tracker->is_in_doubt);
	}
	assert_int_equal(world.searches, 1);
}

TEST(a_long_rest_ends_once_pages_have_come_in)
{
	KS_SCOPED(fake_guest) fake;
	KS_AUTO(ks_guest_tracker) tracker = track(NULL);

	fake_guest_init(&fake, (struct fake_options){ 0 });
	world.failure = -ENODATA;
	world.search_ns = 10 * KS_NS_PER_S;
	for (int round = 0; round < 100; round++)
		run_round(tracker, 200, fake.text_gva);
	assert_int_equal(world.searches, 2);
	world.running = &fake;
	world.resident_bytes = 8 << 20;
	for (int round = 0; round < 4; round++)
		run_round(tracker, 200, fake.text_gva);
	assert_non_null(tracker->guest);
}

TEST(a_hung_kernel_keeps_its_names)
{
	KS_SCOPED(fake_guest) fake;

	fake_guest_init(&fake, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_tracker) tracker = track(&fake);

	assert_int_equal(rounds_until_reboot(tracker, fake_function(&fake, FAKE_COPY)), 0);
	assert_int_equal(rounds_until_reboot(tracker, fake.module_text_gva), 0);
	assert_int_equal(rounds_until_reboot(tracker, UINT64_C(0x7f0000001000)), 0);
	assert_false(tracker->is_in_doubt);
}

TEST(a_guest_s_own_guests_and_a_swapped_out_banner_are_no_reboot)
{
	KS_SCOPED(fake_guest) fake;

	fake_guest_init(&fake, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_tracker) tracker = track(&fake);

	/* The made-up kernel has its banner in the page of its ticks, which a real one has not. */
	tracker->guest->kernel->at.banner = fake.text_gva + (1 << 20);
	fake.absent_gpa = FAKE_TEXT_GPA + (1 << 20);
	fake.absent_bytes = 4096;
	for (int round = 0; round < 20; round++) {
		fake_add(&fake, fake.jiffies_gva, 1);
		assert_false(
			run_round(tracker, 200, round % 2 ? FIRMWARE_GVA : fake.text_gva - 64));
	}
}

TEST(a_reboot_is_noticed_and_the_remains_are_not_taken_for_the_next_boot)
{
	for (int variant = 0; variant < 4; variant++) {
		struct fake_options options = { variant % 2 ? &ks_guest_arm64 : &ks_guest_x86_64,
						.no_variables = variant & 2 };
		KS_SCOPED(fake_guest) first;
		KS_SCOPED(fake_guest) second;

		fake_guest_init(&first, options);
		options.slide = OTHER_SLIDE;
		fake_guest_init(&second, options);

		KS_AUTO(ks_guest_tracker) tracker = track(&first);

		assert_false(run_round(tracker, 200, FIRMWARE_GVA));
		assert_true(tracker->is_in_doubt);
		assert_int_equal(rounds_until_reboot(tracker, FIRMWARE_GVA), 5);
		assert_null(tracker->guest);
		run_round(tracker, 200, KS_X86_KERNEL_MAP_GVA);
		assert_null(tracker->guest);
		assert_non_null(strstr(ks_guest_tracker_obstacle(tracker, false)->msg, "stopped"));

		world.running = &second;
		assert_false(run_round(tracker, 600, KS_X86_KERNEL_MAP_GVA));
		assert_int_equal(tracker->guest->kernel->at.stext, second.text_gva);
		assert_false(tracker->is_in_doubt);
	}
}

TEST(another_kernel_ends_the_known_one_sooner_than_firmware_does)
{
	KS_SCOPED(fake_guest) fake;

	fake_guest_init(&fake, (struct fake_options){ 0 });

	KS_AUTO(ks_guest_tracker) tracker = track(&fake);

	assert_int_equal(rounds_until_reboot(tracker, fake.text_gva + OTHER_SLIDE), 2);
}

TEST(a_boot_in_the_same_place_is_noticed_at_once)
{
	for (int is_same_release = 0; is_same_release < 2; is_same_release++) {
		KS_SCOPED(fake_guest) fake;

		fake_guest_init(&fake, (struct fake_options){ 0 });

		KS_AUTO(ks_guest_tracker) tracker = track(&fake);

		fake_add(&fake, fake.jiffies_gva, is_same_release ? -1 : 1);
		if (!is_same_release)
			*fake_at(&fake, fake.banner_gva + strlen("Linux version ")) = '7';
		assert_int_equal(rounds_until_reboot(tracker, fake_function(&fake, FAKE_COPY)), 1);
	}
}

TEST(searches_that_fail_grow_rare_and_some_failures_are_final)
{
	KS_AUTO(ks_guest_tracker) tracker = track(NULL);

	assert_int_equal(rounds_until_reboot(tracker, FIRMWARE_GVA), 0);
	assert_int_equal(world.searches, 1);
	assert_null(ks_guest_tracker_obstacle(tracker, true));
	for (int round = 0; round < 3000; round++)
		run_round(tracker, 200, KS_X86_KERNEL_MAP_GVA);
	assert_in_range(world.searches, 20, 50);
	assert_string_equal(ks_guest_tracker_obstacle(tracker, true)->msg, "there is none");

	world.failure = -EPERM;
	world.searches = 0;
	for (int round = 0; round < 3000; round++)
		run_round(tracker, 200, KS_X86_KERNEL_MAP_GVA);
	ks_guest_tracker_wait(tracker, true);
	assert_int_equal(world.searches, 1);
}

/* Runs rounds of a second with no sample, and returns how many showed a reboot. */
static unsigned int look_for(struct ks_guest_tracker *tracker, unsigned int seconds)
{
	unsigned int reboots = 0;

	while (seconds--) {
		world.now_ns += KS_NS_PER_S;
		ks_guest_tracker_look_again(tracker);
		ks_guest_tracker_wait(tracker, false);
		reboots += ks_guest_tracker_update(tracker).has_rebooted;
	}
	return reboots;
}

TEST(without_samples_a_silent_kernel_is_kept_until_another_is_found)
{
	KS_SCOPED(fake_guest) first;
	KS_SCOPED(fake_guest) second;

	fake_guest_init(&first, (struct fake_options){ 0 });
	fake_guest_init(&second, (struct fake_options){ .slide = OTHER_SLIDE });

	KS_AUTO(ks_guest_tracker) tracker = track(NULL);

	assert_int_equal(look_for(tracker, 3600), 0);
	assert_in_range(world.searches, 10, 40);
	world.running = &first;
	assert_int_equal(look_for(tracker, 640), 0);
	assert_int_equal(tracker->guest->kernel->at.stext, first.text_gva);
	world.running = &second;
	fake_add(&first, first.jiffies_gva, 1);
	assert_int_equal(look_for(tracker, 12), 1);
	assert_int_equal(tracker->guest->kernel->at.stext, second.text_gva);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_rounds_within_one_tick_cast_no_doubt),
		cmocka_unit_test(a_long_rest_ends_once_pages_have_come_in),
		cmocka_unit_test(a_hung_kernel_keeps_its_names),
		cmocka_unit_test(a_guest_s_own_guests_and_a_swapped_out_banner_are_no_reboot),
		cmocka_unit_test(
			a_reboot_is_noticed_and_the_remains_are_not_taken_for_the_next_boot),
		cmocka_unit_test(another_kernel_ends_the_known_one_sooner_than_firmware_does),
		cmocka_unit_test(a_boot_in_the_same_place_is_noticed_at_once),
		cmocka_unit_test(searches_that_fail_grow_rare_and_some_failures_are_final),
		cmocka_unit_test(without_samples_a_silent_kernel_is_kept_until_another_is_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
