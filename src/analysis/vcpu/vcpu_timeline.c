#include "analysis/vcpu/vcpu_timeline.h"

#define MAX_INTERVALS 1000000

void ks_vcpu_timeline_fini(struct ks_vcpu_timeline *timeline)
{
	KS_MAP_FOR_EACH(slot, &timeline->series) {
		free(((struct ks_vcpu_series *)slot->value)->intervals.items);
		free(slot->value);
	}
	ks_map_fini(&timeline->series);
}

/* Returns NULL if the intervals of all vCPUs would exceed the limit. */
static struct ks_vcpu_series *series_up_to(struct ks_vcpu_timeline *timeline, uint64_t serial,
					   uint64_t last)
{
	struct ks_vcpu_series *series = ks_map_get(&timeline->series, serial);

	if (!series)
		ks_map_put(&timeline->series, serial, series = KS_NEW(struct ks_vcpu_series));
	while (series->intervals.len <= last && !timeline->overflowed) {
		KS_VEC_ADD(&series->intervals);
		timeline->overflowed = ++timeline->interval_count > MAX_INTERVALS;
	}
	return timeline->overflowed ? NULL : series;
}

void ks_vcpu_timeline_take(void *context, const struct ks_vcpu_span *span)
{
	struct ks_vcpu_timeline *timeline = context;
	uint64_t from_ns = span->start_ns - timeline->budget->start_ns;
	uint64_t to_ns = span->end_ns - timeline->budget->start_ns,
		 length_ns = timeline->interval_ns;
	struct ks_vcpu_series *series =
		series_up_to(timeline, span->account->serial, (to_ns - 1) / length_ns);

	while (series && from_ns < to_ns) {
		uint64_t taken_ns = KS_MIN(to_ns - from_ns, length_ns - from_ns % length_ns);
		struct ks_vcpu_interval *interval = &series->intervals.items[from_ns / length_ns];

		interval->part_ns[span->part] += taken_ns;
		interval->blocked_memory_ns += span->waits_for_memory ? taken_ns : 0;
		from_ns += taken_ns;
	}
}
