#include "analysis/exits/exit_timeline.h"

#include "analysis/exits/exit_lines.h"

#define SCREEN_SLICES 32
#define MAX_SLICES 100000

void ks_exit_timeline_fini(struct ks_exit_timeline *timeline)
{
	free(timeline->slices.items);
}

static void double_slices(struct ks_exit_timeline *timeline)
{
	struct ks_exit_slice *slices = timeline->slices.items;

	for (size_t i = 1; i < timeline->slices.len; i++) {
		slices[i / 2].count += slices[i].count;
		slices[i / 2].time_ns += slices[i].time_ns;
		slices[i] = (struct ks_exit_slice){ 0 };
	}
	timeline->slices.len = (timeline->slices.len + 1) / 2;
	timeline->slice_ns *= 2;
}

void ks_exit_timeline_add(struct ks_exit_timeline *timeline, uint64_t start_ns, uint64_t end_ns)
{
	if (!timeline->slice_ns) {
		timeline->slice_ns = timeline->wanted_ns ?: KS_NS_PER_MS;
		timeline->start_ns = start_ns;
	}

	uint64_t offset_ns = end_ns - KS_MIN(end_ns, timeline->start_ns);

	while (offset_ns / timeline->slice_ns >= (timeline->wanted_ns ? MAX_SLICES : SCREEN_SLICES))
		double_slices(timeline);

	size_t index = offset_ns / timeline->slice_ns;

	while (timeline->slices.len <= index)
		KS_VEC_ADD(&timeline->slices);
	timeline->slices.items[index].count++;
	timeline->slices.items[index].time_ns += end_ns - start_ns;
}

void ks_exit_timeline_show(const struct ks_exit_timeline *timeline, struct ks_result *result)
{
	static const struct ks_column columns[] = {
		{ "start_ns", .type = KS_NS },
		{ "end_ns", .type = KS_NS },
		{ NULL, "From", .type = KS_REAL, .after = "s", .decimals = 6 },
		{ "count", "Samples", .type = KS_COUNT },
		{ "time_ns", "Time", .type = KS_NS },
		{ NULL, "", .type = KS_TEXT },
	};
	struct ks_table *table =
		ks_section_add_table(ks_result_add_section(result, KS_AT_TOP, NULL), "timeline",
				     columns, KS_ARRAY_LEN(columns));
	uint64_t start_ns = timeline->start_ns, largest = 0;

	table->heading = "Over time";
	KS_VEC_FOR_EACH(slice, &timeline->slices)
		largest = KS_MAX(largest, slice->count);
	KS_VEC_FOR_EACH(slice, &timeline->slices) {
		const struct ks_cell cells[] = {
			ks_number(start_ns),
			ks_number(start_ns + timeline->slice_ns),
			ks_real((double)start_ns / KS_NS_PER_S),
			ks_number(slice->count),
			ks_number(slice->time_ns),
			ks_exit_bar(slice->count, largest),
		};

		ks_table_add_row(table, cells);
		start_ns += timeline->slice_ns;
	}
}
