#include "helpers.h"

#include "capture/events/event_list.h"
#include "fake_pmus.h"

static char *folder;

static const char *const files[][2] = {
	{ "cpu/type", "4" },
	{ "cpu/format/event", "config:0-7,32-35" },
	{ "cpu/format/umask", "config:8-15" },
	{ "cpu/format/edge", "config:18" },
	{ "cpu/format/ldlat", "config1:0-15" },
	{ "cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3" },
	{ "power/type", "17" },
	{ "power/cpumask", "0,8" },
	{ "power/format/event", "config:0-7" },
	{ "power/events/energy-pkg", "event=0x02" },
	{ "power/events/energy-pkg.unit", "Joules" },
	{ "power/events/energy-pkg.scale", "0.25" },
};

static const struct ks_event_spec *parse(struct ks_event_list *list, const char *text, size_t count)
{
	struct ks_error err = { 0 };

	list->pmu_folder = folder;
	if (ks_event_list_parse(list, text, &err))
		fail_msg("%s", err.msg);
	assert_int_equal(list->specs.len, count);
	return list->specs.items;
}

TEST(names_give_types_and_configs)
{
	static const struct {
		const char *text;
		uint32_t type;
		uint64_t config, config1;
	} events[] = {
		{ "instructions:G", PERF_TYPE_HARDWARE, 1, 0 },
		{ "cs", PERF_TYPE_SOFTWARE, 3, 0 },
		{ "r1a8:u", PERF_TYPE_RAW, 0x1a8, 0 },
		{ "L1-dcache-loads", PERF_TYPE_HW_CACHE, 0, 0 },
		{ "dTLB-store-misses", PERF_TYPE_HW_CACHE, 0x10103, 0 },
		{ "cpu/event=0x2c0,umask=3,edge/", 4, 0x2000403c0, 0 },
		{ "cpu/mem-loads,ldlat=30/pp", 4, 0x1cd, 30 },
		{ "mem-loads:u", 4, 0x1cd, 3 },
		{ "cpu/config=7,config1=0xffffffffffffffff/", 4, 7, UINT64_MAX },
		{ "cpu/r1a8/", 4, 0x1a8, 0 },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(events); i++) {
		KS_SCOPED(ks_event_list) list = { 0 };
		const struct ks_event_spec *spec = parse(&list, events[i].text, 1);

		assert_string_equal(spec->name, events[i].text);
		assert_int_equal(spec->attr.type, events[i].type);
		assert_int_equal(spec->attr.config, events[i].config);
		assert_int_equal(spec->attr.config1, events[i].config1);
	}
}

TEST(a_groups_modifiers_add_to_its_members)
{
	KS_SCOPED(ks_event_list) list = { 0 };
	const struct ks_event_spec *specs =
		parse(&list, "both{cycles:k,cpu/event=1,name=mine,period=9/H}:uGD,faults:pp", 3);

	assert_int_equal(ks_event_list_group_size(&list, 0), 2);
	assert_int_equal(ks_event_list_group_size(&list, 2), 1);
	assert_string_equal(specs[0].group_name, "both");
	assert_true(!specs[0].attr.exclude_user && !specs[0].attr.exclude_kernel);
	assert_true(specs[0].attr.exclude_host && specs[0].attr.pinned);
	assert_string_equal(specs[1].name, "mine");
	assert_int_equal(specs[1].attr.sample_period, 9);
	assert_true(specs[1].attr.exclude_kernel && !specs[1].attr.pinned);
	assert_true(!specs[1].attr.exclude_host && !specs[1].attr.exclude_guest);
	assert_int_equal(specs[2].attr.precise_ip, 2);
	assert_false(specs[2].chose_side);
}

TEST(a_pmu_outside_the_cores_has_its_cpus_and_no_sides)
{
	KS_SCOPED(ks_event_list) list = { 0 };
	const struct ks_event_spec *specs = parse(&list, "power/energy-pkg/,cpu/event=1/", 2);
	struct perf_event_attr power = specs[0].attr, core = specs[1].attr;

	ks_event_choose_sides(&specs[0], false, true, &power);
	ks_event_choose_sides(&specs[1], false, true, &core);
	assert_true(!power.exclude_host && core.exclude_host);
	assert_int_equal(specs[0].cpus.len, 2);
	assert_int_equal(specs[0].cpus.items[1], 8);
	assert_string_equal(specs[0].unit, "Joules");
	assert_true(specs[0].scale == 0.25);
}

TEST(a_wrong_event_is_refused_with_its_cause)
{
	static const char *const cases[][2] = {
		{ "", "no event ''" },
		{ "cycles,", "no event ''" },
		{ "cycels", "no event 'cycels'" },
		{ "cycles:S", "modifier 'S'" },
		{ "cycles:u:k", "malformed" },
		{ "cycles/umask=1/", "no term 'umask'" },
		{ "cycles/period=0/", "above 0" },
		{ "cpu/event=1", "malformed" },
		{ "cpu/umask=256/", "does not fit" },
		{ "cpu/mask=1/", "no event or field 'mask'" },
		{ "gpu/event=1/", "no PMU 'gpu'" },
		{ "{cycles", "malformed" },
		{ "{cycles,{cs}}", "malformed" },
		{ "{}", "no event ''" },
		{ "mem:0x1000:w", "breakpoints" },
		{ "intel_pt//k", "intel_pt makes an AUX trace" },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		KS_SCOPED(ks_event_list) list = { .pmu_folder = folder };
		struct ks_error err = { 0 };

		if (!ks_event_list_parse(&list, cases[i][0], &err) || !strstr(err.msg, cases[i][1]))
			fail_msg("%s: '%s'", cases[i][0], err.msg);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_give_types_and_configs),
		cmocka_unit_test(a_groups_modifiers_add_to_its_members),
		cmocka_unit_test(a_pmu_outside_the_cores_has_its_cpus_and_no_sides),
		cmocka_unit_test(a_wrong_event_is_refused_with_its_cause),
	};

	folder = fake_pmus_new(files, KS_ARRAY_LEN(files));

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	fake_pmus_free(folder);
	return failures;
}
