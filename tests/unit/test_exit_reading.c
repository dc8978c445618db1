#include "helpers.h"

#include "analysis/exits/exit_reading.h"

static const struct ks_exit_owner web = { "web", 10, 0, 1000 }, successor = { "db", 10, 0, 2000 };

static struct ks_exit_reading empty(const char *event)
{
	struct ks_exit_reading reading = { 0 };

	assert_int_equal(ks_kvm_kind_find(&ks_kvm_x86, event, &reading.table.kind, NULL), 0);
	return reading;
}

static void add(struct ks_exit_reading *reading, struct ks_exit_owner owner,
		struct ks_exit_site site, uint64_t key, uint64_t time_ns)
{
	struct ks_exit_tally tally = { 0 };

	ks_histogram_add(&tally.durations, time_ns);
	ks_exit_table_add(&reading->table, owner, &site, key, &tally);
	ks_histogram_fini(&tally.durations);
}

static const struct ks_histogram *times(struct ks_exit_reading *reading, struct ks_exit_owner owner,
					uint64_t key)
{
	struct ks_exit_group *group = ks_exit_table_group(&reading->table, owner);

	return &ks_exit_table_tally(&reading->table, group, key)->durations;
}

static bool is_successor(const void *context KS_UNUSED, const struct ks_exit_owner *owner)
{
	return owner->vm_start_ns == successor.vm_start_ns;
}

TEST(vms_of_one_pid_stay_apart_until_they_are_folded)
{
	KS_SCOPED(ks_exit_reading) total = { 0 };

	for (uint64_t turn = 1; turn <= 3; turn++) {
		KS_SCOPED(ks_exit_reading) interval = empty("msr");

		add(&interval, turn < 3 ? web : successor, (struct ks_exit_site){ 0 }, 2,
		    100 * turn);
		interval.lost_events = turn;
		ks_exit_reading_add(&total, &interval);
	}
	assert_string_equal(total.table.groups.items[0]->owner.vm, "web");
	assert_int_equal(times(&total, web, 2)->sum, 300);

	ks_exit_reading_fold(&total, is_successor, NULL);
	assert_int_equal(total.table.groups.len, 2);
	assert_int_equal(times(&total, KS_ANY_EXIT_OWNER, 2)->count, 2);
	assert_int_equal(times(&total, successor, 2)->sum, 300);
	assert_int_equal(total.lost_events, 6);
}

TEST(a_guest_cannot_make_rows_without_end)
{
	KS_SCOPED(ks_exit_reading) reading = empty("mmio");
	const struct ks_exit_site late = { "late_function", .mode = "guest-kernel" };

	for (uint64_t key = 0; key < KS_MAX_EXIT_KEYS; key++)
		add(&reading, web, (struct ks_exit_site){ 0 }, key, 10);
	assert_false(reading.table.lost_detail);
	for (uint64_t key = KS_MAX_EXIT_KEYS - 1; key < KS_MAX_EXIT_KEYS + 50; key++)
		add(&reading, web, late, key, 10);
	assert_true(reading.table.lost_detail);
	assert_int_equal(reading.table.groups.len, 1);
	assert_int_equal(reading.table.key_count, KS_MAX_EXIT_KEYS + 1);
	assert_int_equal(times(&reading, web, KS_MAX_EXIT_KEYS - 1)->count, 2);
	assert_int_equal(times(&reading, web, KS_OTHER_ACCESSES)->count, 50);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(vms_of_one_pid_stay_apart_until_they_are_folded),
		cmocka_unit_test(a_guest_cannot_make_rows_without_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
