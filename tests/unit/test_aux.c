/* What the lab's stand-in PMU does not show of AUX traces: other hardware, and every head. */
#include "helpers.h"

#include "capture/events/aux_ring.h"
#include "capture/record/aux_trace.h"
#include "fake_pmus.h"

#define RING_BYTES 4096

static char *folder;

static const char *const files[][2] = {
	{ "intel_pt/type", "8" },
	{ "intel_pt/format/pt", "config:0" },
	{ "intel_pt/format/mtc", "config:9" },
	{ "intel_pt/format/tsc", "config:10" },
	{ "intel_pt/format/branch", "config:13" },
	{ "intel_pt/format/mtc_period", "config:14-17" },
	{ "intel_pt/format/psb_period", "config:24-27" },
	{ "intel_pt/caps/mtc_periods", "240" },
	{ "intel_pt/caps/psb_periods", "7" },
	{ "intel_pt/tsc_art_ratio", "176:2" },
	{ "arm_spe_0/type", "9" },
	{ "arm_spe_0/cpumask", "0" },
	{ "arm_spe_0/caps/min_interval", "256" },
	{ "arm_spe_1/type", "10" },
	{ "arm_spe_1/cpumask", "1" },
	{ "cs_etm/type", "11" },
	{ "cs_etm/format/timestamp", "config:28" },
	{ "cs_etm/cpu0/trcidr/trcidr0", "0x20000ea1" },
};

struct prepared {
	struct ks_event_list events;
	struct ks_record_options options;
	struct ks_aux_trace *trace;
	struct ks_error err;
};

static void prepared_fini(struct prepared *self)
{
	ks_aux_trace_free(self->trace);
	ks_event_list_fini(&self->events);
}

static int prepare(struct prepared *self, const char *text)
{
	static int32_t cpus[] = { 0, 1 };
	static const struct ks_target target = { .cpus = { cpus, KS_ARRAY_LEN(cpus), 0 } };

	self->events = (struct ks_event_list){ .pmu_folder = folder, .takes_traces = true };
	KS_TRY(ks_event_list_parse(&self->events, text, &self->err));
	return ks_aux_trace_new(&self->events, &self->options, &target, NULL, &self->trace,
				&self->err);
}

TEST(intel_pt_takes_the_periods_that_its_cpu_has)
{
	KS_SCOPED(prepared) it = { 0 };
	KS_SCOPED(ks_buf) info = { 0 };

	assert_int_equal(prepare(&it, "intel_pt/pt=0/u"), 0);
	assert_int_equal(it.events.specs.items->attr.config,
			 1 | 1 << 9 | 1 << 10 | 1 << 13 | 6 << 14 | 2 << 24);
	ks_aux_trace_describe(it.trace, &info);
	/* After the header and the type, these are the 13th and 14th words. */
	assert_int_equal(ks_load_u64(info.items + 112, false), 176);
	assert_int_equal(ks_load_u64(info.items + 120, false), 2);
}

TEST(arm_spe_means_each_of_its_pmus)
{
	KS_SCOPED(prepared) it = { 0 };

	assert_int_equal(prepare(&it, "arm_spe//u"), 0);
	assert_int_equal(it.events.specs.len, 2);
	assert_string_equal(it.events.specs.items[1].name, "arm_spe_1//u");
	assert_int_equal(it.events.specs.items[0].attr.sample_period, 256);
	assert_int_equal(it.events.specs.items[1].attr.sample_period, 4096);
}

TEST(mistakes_are_named)
{
	static const char *const cases[][2] = {
		{ "intel_pt/mtc_period=3/", "no mtc_period=3 for intel_pt; choose from 0,6,9" },
		{ "intel_pt//,arm_spe_0//", "one AUX trace" },
		{ "intel_pt//u,intel_pt//k", "one AUX trace" },
		{ "{cycles,intel_pt//}", "has to lead its group" },
		{ "arm_spe/freq=99/", "no frequency" },
		{ "arm_spe_2//", "no PMU 'arm_spe_2'" },
		{ "cs_etm/@nowhere/", "no sink 'nowhere'" },
		{ "cs_etm//", "use cs_etm/timestamp=0/" },
		{ "cs_etm/timestamp=0/", "CPU 1 has no ETMv4 or ETE" },
		{ "hisi_ptt0_2//", "hisi_ptt0_2 is not supported" },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(prepared) it = { 0 };

		assert_true(prepare(&it, cases[i][0]) < 0);
		if (!strstr(it.err.msg, cases[i][1]))
			fail_msg("%s: %s", cases[i][0], it.err.msg);
	}
}

static uint8_t byte_at(uint64_t position)
{
	return (uint8_t)((position + 1) * 0x9e3779b97f4a7c15 >> 40);
}

static void check_snapshots(bool head_wraps, size_t max_bytes)
{
	static const uint64_t steps[] = { 0,
					  5,
					  RING_BYTES - 5,
					  RING_BYTES,
					  0,
					  100,
					  RING_BYTES + 1,
					  RING_BYTES - 1,
					  3 * RING_BYTES + 7,
					  1 };
	struct perf_event_mmap_page control = { 0 };
	uint8_t data[RING_BYTES] = { 0 };
	struct ks_aux_ring ring = { .control = &control, .data = data, .size = RING_BYTES };
	uint64_t written = 0;

	for (size_t i = 0; i < KS_ARRAY_LEN(steps); i++) {
		for (uint64_t end = written + steps[i]; written < end; written++)
			data[written % RING_BYTES] = byte_at(written);
		control.aux_head = head_wraps ? written % RING_BYTES : written;

		struct ks_aux_piece piece = ks_aux_ring_snapshot(&ring, max_bytes, head_wraps);
		uint64_t at = written - KS_MIN(steps[i], max_bytes);

		assert_true(head_wraps || piece.offset == at);
		for (size_t part = 0; part < KS_ARRAY_LEN(piece.parts); part++)
			for (size_t byte = 0; byte < piece.parts[part].len; byte++)
				assert_int_equal(piece.parts[part].data[byte], byte_at(at++));
		assert_int_equal(at, written);
	}
	ks_buf_fini(&ring.mark);
}

TEST(a_snapshot_has_what_is_new_and_still_there)
{
	check_snapshots(true, RING_BYTES);
	check_snapshots(true, 1000);
	check_snapshots(false, RING_BYTES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(intel_pt_takes_the_periods_that_its_cpu_has),
		cmocka_unit_test(arm_spe_means_each_of_its_pmus),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(a_snapshot_has_what_is_new_and_still_there),
	};

	folder = fake_pmus_new(files, KS_ARRAY_LEN(files));

	int failed = cmocka_run_group_tests(tests, NULL, NULL);

	fake_pmus_free(folder);
	return failed;
}
