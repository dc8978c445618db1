/* The loop that the meters share, on made-up meters. Their recorder only follows this process. */
#include "helpers.h"

#include <unistd.h>

#include "live/live.h"
#include "live/record_plan.h"

/* A made-up meter's options: how it behaves, and what happened to it. */
struct script {
	int bpf_error, events_error;
	struct calls {
		int bpf, events, fini;
	} * calls;
};

static int open_bpf(struct ks_meter *meter, struct ks_error *err)
{
	const struct script *script = meter->options;

	script->calls->bpf++;
	return script->bpf_error ? ks_fail(err, script->bpf_error, "no BPF here") : 0;
}

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	const struct script *script = meter->options;
	const struct ks_record_plan plan = {
		.options = { .target.pids = { (int32_t[]){ getpid() }, .len = 1 },
			     .host = true,
			     .content.no_code = true },
		.events = { (const char *[]){ "dummy:u" }, .len = 1 },
	};

	script->calls->events++;
	if (script->events_error)
		return ks_fail(err, script->events_error, "no perf_event here");
	if (ks_meter_open_recorder(meter, &plan, err))
		skip();
	return ks_recorder_start(meter->recorder, err);
}

static void fini(struct ks_meter *meter)
{
	((const struct script *)meter->options)->calls->fini++;
}

static const struct ks_meter_ops made_up = {
	.bpf_error_percent = 10, .open_bpf = open_bpf, .open_events = open_events, .fini = fini
};

static size_t fallback_notes(const struct ks_notes *notes)
{
	size_t count = 0;

	KS_VEC_FOR_EACH(note, &notes->list)
		count += strstr(note->text, "no BPF here; reading every event") == note->text;
	return count;
}

TEST(each_meter_falls_back_on_its_own_and_says_why)
{
	struct calls good = { 0 }, refused = { 0 };
	const struct script scripts[] = { { .calls = &good }, { -EPERM, .calls = &refused } };
	KS_SCOPED(ks_notes) notes = { 0 };
	KS_SCOPED(ks_live) live = { .notes = &notes };
	struct ks_meter *first, *second;
	struct ks_error err;

	assert_int_equal(ks_live_add(&live, &made_up, &scripts[0], &first, &err), 0);
	assert_int_equal(good.events, 0);
	assert_int_equal(fallback_notes(&notes), 0);
	assert_int_equal(ks_live_add(&live, &made_up, &scripts[1], &second, &err), 0);
	assert_int_equal(fallback_notes(&notes), 1);
	assert_string_equal(ks_meter_source(first), "bpf");
	assert_string_equal(ks_meter_source(second), "perf_event");
	assert_true(ks_meter_error_percent(first) == ks_meter_error_percent(second) + 10);
	assert_ptr_equal(ks_recorder_vms(second->recorder), &live.vms);
	assert_int_equal(live.waits.items[live.waits.len - 1].fd, ks_recorder_fd(second->recorder));
	assert_int_equal(ks_live_work(&live, &err), 0);
}

TEST(no_bpf_is_obeyed_without_a_note)
{
	struct calls calls = { 0 };
	const struct script script = { -EPERM, .calls = &calls };
	KS_SCOPED(ks_notes) notes = { 0 };
	KS_SCOPED(ks_live) live = { .notes = &notes, .no_bpf = true };
	struct ks_meter *meter;
	struct ks_error err;

	assert_int_equal(ks_live_add(&live, &made_up, &script, &meter, &err), 0);
	assert_int_equal(calls.bpf, 0);
	assert_string_equal(ks_meter_source(meter), "perf_event");
	assert_int_equal(fallback_notes(&notes), 0);
}

TEST(if_both_sources_fail_the_error_is_perf_events)
{
	struct calls calls = { 0 };
	const struct script script = { -EPERM, -EACCES, &calls };
	KS_SCOPED(ks_notes) notes = { 0 };
	KS_SCOPED(ks_live) live = { .notes = &notes };
	struct ks_meter *meter;
	struct ks_error err;

	assert_int_equal(ks_live_add(&live, &made_up, &script, &meter, &err), -EACCES);
	assert_string_equal(err.msg, "no perf_event here");
	assert_int_equal(fallback_notes(&notes), 0);
	assert_int_equal(live.meters.len, 0);
	assert_int_equal(calls.fini, 1);
}

/* As ks_live_work() a second later. */
static void work_later(struct ks_live *live)
{
	live->next_forget_ns = 0;
	assert_int_equal(ks_live_work(live, NULL), 0);
}

TEST(an_ended_vm_is_kept_until_every_meter_has_been_drained)
{
	const int32_t pid = INT32_MAX;
	const struct script script = { .calls = &(struct calls){ 0 } };
	KS_SCOPED(ks_live) live = { 0 };
	struct ks_meter *fast, *slow;

	assert_int_equal(ks_live_add(&live, &made_up, &script, &fast, NULL), 0);
	assert_int_equal(ks_live_add(&live, &made_up, &script, &slow, NULL), 0);
	assert_true(ks_vms_look_up(&live.vms, pid)->ended);
	for (int i = 0; i < 3; i++) {
		fast->is_drained = true;
		work_later(&live);
	}
	assert_int_equal(ks_live_read(&live, false, NULL), 0);
	work_later(&live);
	work_later(&live);
	assert_non_null(ks_vms_find(&live.vms, pid));
	assert_int_equal(ks_live_read(&live, false, NULL), 0);
	work_later(&live);
	assert_null(ks_vms_find(&live.vms, pid));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_meter_falls_back_on_its_own_and_says_why),
		cmocka_unit_test(no_bpf_is_obeyed_without_a_note),
		cmocka_unit_test(if_both_sources_fail_the_error_is_perf_events),
		cmocka_unit_test(an_ended_vm_is_kept_until_every_meter_has_been_drained),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
