/* The flight recorder's triggers: found in a real recording, and logged once for each event. */
#include "analysis/vcpu/vcpu_triggers.h"
#include "helpers.h"
#include "live/trigger_log.h"

#define MS KS_NS_PER_MS

struct watch {
	struct ks_trigger_log log;
	size_t reports, fires;
};

static void take(void *context, const struct ks_trigger *trigger, bool may_fire)
{
	struct watch *watch = context;

	watch->reports++;
	watch->fires += may_fire;
	ks_trigger_log_add(&watch->log, trigger);
}

/* A quota of 20% holds the recording's one vCPU back for about 40 ms of each 50. */
static struct watch watch_capped_vm(size_t events_per_poll)
{
	KS_SCOPED(ks_notes) notes = { 0 };
	struct ks_recording *recording;
	struct ks_vcpu_triggers *triggers;
	struct watch watch = { 0 };
	struct ks_error err;
	size_t count = 0;

	assert_int_equal(
		ks_recording_open(FIXTURES "/format-1-vcpu.data", KS_TIME_ORDER, &recording, &err),
		0);

	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ 0 }, &notes);

	assert_int_equal(ks_vcpu_triggers_new(session,
					      (struct ks_trigger_limits){ .stall_ns = 20 * MS },
					      &triggers, &err),
			 0);
	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		session->observers.items->on_event(session->observers.items->context, ev);
		if (ev->type == PERF_RECORD_SAMPLE && ++count % events_per_poll == 0)
			ks_vcpu_triggers_poll(triggers, 0, take, &watch);
	}
	ks_vcpu_triggers_peek(triggers, take, &watch);
	ks_vcpu_triggers_poll(triggers, 0, take, &watch);
	ks_vcpu_triggers_free(triggers);
	return watch;
}

static uint64_t lost_ns(const struct ks_trigger_log *log)
{
	uint64_t sum_ns = 0;

	KS_VEC_FOR_EACH(entry, &log->entries)
		sum_ns += entry->lost_ns;
	return sum_ns;
}

TEST(a_stall_fires_once_and_is_logged_whole_however_often_it_is_polled)
{
	struct watch once = watch_capped_vm(SIZE_MAX), often = watch_capped_vm(1);

	assert_int_equal(once.log.entries.len, 8);
	assert_in_range(lost_ns(&once.log), 8 * 40 * MS, 8 * 50 * MS);
	assert_string_equal(once.log.entries.items->vm, "capped");
	assert_true(often.reports > once.reports);
	assert_int_equal(often.fires, once.fires);
	assert_int_equal(lost_ns(&often.log), lost_ns(&once.log));
	ks_trigger_log_fini(&once.log);
	ks_trigger_log_fini(&often.log);
}

static void add(struct ks_trigger_log *log, uint8_t kind, int32_t pid, uint64_t start_ns,
		uint64_t end_ns, bool fires)
{
	ks_trigger_log_add(log, &(struct ks_trigger){ kind, fires, .vm_pid = pid,
						      .start_ns = start_ns, .end_ns = end_ns,
						      .lost_ns = end_ns - start_ns, .vm = "vm" });
}

TEST(a_stall_stands_for_its_steal_and_is_cut_where_the_dump_ends)
{
	KS_SCOPED(ks_trigger_log) log = { 0 };

	add(&log, KS_TRIGGER_STALL, 1, 1000, 1200, true);
	add(&log, KS_TRIGGER_STALL, 1, 1000, 1900, false);
	add(&log, KS_TRIGGER_STEAL, 1, 900, 1900, false);
	assert_int_equal(log.entries.len, 1);

	struct ks_trigger whole = ks_trigger_cut(ks_trigger_log_fired(&log), 2000);
	struct ks_trigger cut = ks_trigger_cut(ks_trigger_log_fired(&log), 1500);

	assert_true(whole.lost_ns == 900 && !whole.is_ongoing);
	assert_true(cut.lost_ns == 500 && cut.is_ongoing);
}

TEST(a_storm_displaces_neither_the_trigger_that_fired_nor_another_vm)
{
	KS_SCOPED(ks_trigger_log) log = { 0 };

	add(&log, KS_TRIGGER_STALL, 1, 0, 10, true);
	add(&log, KS_TRIGGER_STALL, 2, 0, 20, false);
	for (uint64_t n = 1; n <= 100; n++)
		add(&log, KS_TRIGGER_STALL, 1, 1000 * n, 1000 * n + 100, false);
	assert_int_equal(lost_ns(&log), 10 + 20 + 7 * 100);
	ks_trigger_log_forget(&log, 100000);
	assert_int_equal(lost_ns(&log), 10 + 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stall_fires_once_and_is_logged_whole_however_often_it_is_polled),
		cmocka_unit_test(a_stall_stands_for_its_steal_and_is_cut_where_the_dump_ends),
		cmocka_unit_test(a_storm_displaces_neither_the_trigger_that_fired_nor_another_vm),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
