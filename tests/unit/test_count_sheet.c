/* The rows of `stat` for hardware events, which no machine of the tests can count exactly. */
#include "helpers.h"

#include "capture/events/count_sheet.h"
#include "output/perf_stat.h"

#define MAX_EVENTS 8

/* Returns the rows of -x for @names, which have read @readings in one second. */
static char *fields_of(const char *names, const struct ks_counter_reading *readings, bool no_scale)
{
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_count_sheet) sheet = { &events, .no_scale = no_scale };
	KS_SCOPED(ks_tally) tally = { .read_count = 1 };
	KS_SCOPED(ks_counts) counts = { 0 };
	struct ks_counter counters[MAX_EVENTS] = { 0 };
	struct ks_error err;
	char *text;
	size_t size;

	assert_int_equal(ks_event_list_parse(&events, names, &err), 0);
	for (size_t i = 0; i < events.specs.len; i++) {
		const struct ks_event_spec *spec = &events.specs.items[i];

		counters[i].attr =
			ks_attrs_add(&tally.header.attrs, &spec->attr, spec->name, false);
		KS_VEC_PUSH(&tally.attrs, counters[i].attr);
		KS_VEC_PUSH(&tally.readings,
			    (struct ks_tally_reading){ &counters[i], i, .growth = readings[i] });
	}
	ks_count_sheet_add_places(&sheet, &tally.target);
	ks_count_sheet_add(&sheet, &tally, NULL);
	ks_count_sheet_set_times(&sheet, (struct ks_count_times){ .elapsed_ns = KS_NS_PER_S });
	ks_count_sheet_take(&sheet, false, &counts);

	FILE *out = open_memstream(&text, &size);

	ks_render_counts_separated(out, &counts, ";", true);
	fclose(out);
	return text;
}

#define WHOLE(number) ((struct ks_counter_reading){ number, 10, .running_ns = 10 })

TEST(a_metric_relates_events_of_the_same_side)
{
	const struct ks_counter_reading readings[] = { WHOLE(500000000), WHOLE(1500000000),
						       WHOLE(1000000),	 WHOLE(2500000),
						       WHOLE(7),	 WHOLE(400),
						       WHOLE(10) };
	KS_AUTO_FREE char *text =
		fields_of("task-clock,cycles,cycles:G,instructions:G,instructions:H,LLC-loads,"
			  "LLC-load-misses",
			  readings, false);

	assert_string_equal(text, "500.00;msec;task-clock;10;100.00;0.500;CPUs utilized\n"
				  "1500000000;;cycles;10;100.00;3.000;GHz\n"
				  "1000000;;cycles:G;10;100.00;2.000;M/sec\n"
				  "2500000;;instructions:G;10;100.00;2.50;insn per cycle\n"
				  "7;;instructions:H;10;100.00;;\n"
				  "400;;LLC-loads;10;100.00;800.000;/sec\n"
				  "10;;LLC-load-misses;10;100.00;2.50;of all LL-cache accesses\n");
}

TEST(a_count_that_shared_the_pmu_is_scaled_up)
{
	const struct ks_counter_reading readings[] = { { 100, 40, .running_ns = 10 },
						       { .enabled_ns = 40 } };
	KS_AUTO_FREE char *scaled = fields_of("cycles,branches", readings, false);
	KS_AUTO_FREE char *raw = fields_of("cycles", readings, true);

	assert_string_equal(scaled, "400;;cycles;10;25.00;;\n<not counted>;;branches;0;0.00;;\n");
	assert_string_equal(raw, "100;;cycles;10;25.00;;\n");
}

TEST(a_vm_s_name_is_padded_by_its_columns)
{
	const struct ks_count_place places[] = { { .label = "abcd" }, { .label = "\u6570\u636e" } };
	KS_SCOPED(ks_counts) counts = { KS_PER_VM, .kind = KS_COUNTS_OF_INTERVAL };
	KS_AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (size_t i = 0; i < KS_ARRAY_LEN(places); i++)
		KS_VEC_PUSH(&counts.rows, (struct ks_count_row){ &places[i], .event = "cycles" });
	ks_render_counts(out, &counts, "");
	fclose(out);
	assert_int_equal(strspn(strstr(text, places[0].label) + strlen(places[0].label), " "),
			 strspn(strstr(text, places[1].label) + strlen(places[1].label), " "));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_metric_relates_events_of_the_same_side),
		cmocka_unit_test(a_count_that_shared_the_pmu_is_scaled_up),
		cmocka_unit_test(a_vm_s_name_is_padded_by_its_columns),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
