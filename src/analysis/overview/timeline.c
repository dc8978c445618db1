#include "analysis/overview/timeline.h"

#include "machine/model/vm_names.h"
#include "result/row.h"

#define FIRST_INTERVAL_NS 1024

void ks_timeline_fini(struct ks_timeline *timeline)
{
	KS_VEC_FOR_EACH(series, &timeline->series)
		free(*series);
	free(timeline->series.items);
	ks_map_fini(&timeline->by_vm);
}

static void join_pairs(struct ks_timeline_series *series)
{
	for (size_t at = 1; at < KS_TIMELINE_INTERVALS; at++) {
		for (size_t i = 0; i < KS_TIMELINE_VALUES; i++)
			series->values[at / 2][i] += series->values[at][i];
		memset(series->values[at], 0, sizeof(series->values[at]));
	}
}

static size_t interval_of(const struct ks_timeline *timeline, uint64_t time_ns)
{
	return (time_ns - timeline->start_ns) >> __builtin_ctzll(timeline->interval_ns);
}

void ks_timeline_reach(struct ks_timeline *timeline, uint64_t time_ns)
{
	if (!timeline->interval_ns) {
		timeline->start_ns = time_ns;
		timeline->interval_ns = FIRST_INTERVAL_NS;
	}
	timeline->end_ns = KS_MAX(timeline->end_ns, time_ns);
	while (interval_of(timeline, timeline->end_ns) >= KS_TIMELINE_INTERVALS) {
		KS_VEC_FOR_EACH(series, &timeline->series)
			join_pairs(*series);
		timeline->interval_ns *= 2;
	}
}

static uint64_t key_of(const struct ks_machine *vm)
{
	return ks_key_of_pair(ks_machine_pid_reuses(vm), (uint32_t)vm->pid);
}

bool ks_timeline_has_vm(const struct ks_timeline *timeline, const struct ks_machine *vm)
{
	return ks_map_get(&timeline->by_vm, key_of(vm));
}

static struct ks_timeline_series *series_of(struct ks_timeline *timeline,
					    const struct ks_machine *vm)
{
	struct ks_timeline_series *series = ks_map_get(&timeline->by_vm, key_of(vm));

	if (!series) {
		series = KS_NEW(struct ks_timeline_series);
		ks_map_put(&timeline->by_vm, key_of(vm), series);
		KS_VEC_PUSH(&timeline->series, series);
	}
	series->vm = vm;
	series->events++;
	return series;
}

void ks_timeline_count(struct ks_timeline *timeline, const struct ks_machine *vm,
		       enum ks_tally tally, uint64_t time_ns)
{
	ks_timeline_reach(timeline, time_ns);
	if (time_ns >= timeline->start_ns)
		series_of(timeline, vm)->values[interval_of(timeline, time_ns)][tally]++;
}

void ks_timeline_add_span(struct ks_timeline *timeline, const struct ks_machine *vm,
			  const struct ks_vcpu_span *span)
{
	struct ks_timeline_series *series = series_of(timeline, vm);

	ks_timeline_reach(timeline, span->end_ns);
	for (uint64_t now_ns = KS_MAX(span->start_ns, timeline->start_ns); now_ns < span->end_ns;) {
		uint64_t left_ns = timeline->interval_ns -
				   (now_ns - timeline->start_ns) % timeline->interval_ns;
		uint64_t step_ns = KS_MIN(left_ns, span->end_ns - now_ns);

		series->values[interval_of(timeline, now_ns)][KS_TALLY_COUNT + span->part] +=
			step_ns;
		now_ns += step_ns;
	}
}

static void add_row(struct ks_table *rows, struct ks_machines *machines,
		    const struct ks_timeline_series *series, size_t intervals)
{
	const struct ks_machine *vm = series->vm;
	struct ks_row row = { .table = ks_result_new_table(rows->result, NULL, 0) };

	for (size_t at = 0; at < intervals; at++) {
		const uint64_t *values = series->values[at];

		ks_row_put(&row, "exits", NULL, KS_COUNT, ks_number(values[KS_TALLY_EXITS]));
		ks_row_put(&row, "samples", NULL, KS_COUNT, ks_number(values[KS_TALLY_SAMPLES]));
		for (enum ks_part part = 0; part < KS_PART_COUNT; part++)
			ks_row_put(&row, ks_part_name(part), NULL, KS_NS,
				   ks_number(values[KS_TALLY_COUNT + part]));
		ks_row_end(&row);
	}
	ks_table_add_row(rows,
			 (struct ks_cell[]){ ks_text(vm ? ks_machine_name(machines, vm) : NULL),
					     ks_id(vm ? vm->pid : -1), ks_nested(row.table) });
}

static int compare_events(const void *left, const void *right)
{
	const struct ks_timeline_series *a = *(struct ks_timeline_series *const *)left;
	const struct ks_timeline_series *b = *(struct ks_timeline_series *const *)right;

	return KS_COMPARE(b->events, a->events) ?: KS_COMPARE(key_of(a->vm), key_of(b->vm));
}

struct ks_result *ks_timeline_result(struct ks_timeline *timeline, struct ks_machines *machines,
				     size_t max_vms)
{
	static const struct ks_column columns[] = { { "vm", .type = KS_TEXT },
						    { "vm_pid", .type = KS_ID },
						    { "intervals", .type = KS_TABLE } };
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_table *rows = ks_section_add_table(top, "rows", columns, KS_ARRAY_LEN(columns));
	KS_AUTO_FREE struct ks_timeline_series *all = KS_NEW(struct ks_timeline_series);

	ks_section_fact(top, "interval_ns", NULL, KS_NS, ks_number(timeline->interval_ns));
	if (!timeline->series.len)
		return result;

	size_t intervals = interval_of(timeline, timeline->end_ns) + 1;

	KS_VEC_FOR_EACH(series, &timeline->series)
		for (size_t at = 0; at < intervals; at++)
			for (size_t i = 0; i < KS_TIMELINE_VALUES; i++)
				all->values[at][i] += (*series)->values[at][i];
	add_row(rows, machines, all, intervals);
	KS_VEC_SORT(&timeline->series, compare_events);
	for (size_t i = 0; i < KS_MIN(timeline->series.len, max_vms); i++)
		add_row(rows, machines, timeline->series.items[i], intervals);
	return result;
}
