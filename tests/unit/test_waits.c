/* Which tasks were blocked, by a recording from the lab in which dd reads a throttled disk. */
#include "analysis/profile/waits.h"
#include "helpers.h"

TEST(the_blocked_task_has_its_time_and_its_place)
{
	const struct ks_filter everything = { 0 };
	struct ks_recording *recording;

	assert_int_equal(
		ks_recording_open(FIXTURES "/format-4-waits.data", KS_TIME_ORDER, &recording, NULL),
		0);

	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ .offline = true }, NULL);
	KS_SCOPED(ks_waits) waits = { session->machines, .filter = &everything };

	ks_session_observe(session, ks_waits_observer(&waits));
	ks_session_run(session);
	assert_int_equal(waits.vms.len, 1);
	assert_null(waits.vms.items[0]->obstacle);
	assert_null(ks_waits_of_vm(&waits, session->machines->host));

	KS_SCOPED(ks_blocked_tasks) tasks = ks_waits_blocked_tasks(&waits, waits.vms.items[0]->vm);

	assert_int_equal(tasks.len, 1);
	assert_string_equal(tasks.items->wait->comm, "dd");
	/* The recording lasted as long as `sleep 4`. */
	assert_in_range(tasks.items->blocked_ns, 3900 * KS_NS_PER_MS, 4200 * KS_NS_PER_MS);
	assert_true(tasks.items->share > 0.95 && tasks.items->share <= 1);
	assert_string_equal(ks_wait_function(&waits, tasks.items->wait), "submit_bio_wait");
	assert_true(ks_wait_passes(&waits, tasks.items->wait, "io_schedule"));
	assert_false(ks_wait_passes(&waits, tasks.items->wait, "futex"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_blocked_task_has_its_time_and_its_place),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
