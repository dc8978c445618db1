#include "analysis/vcpu/vcpu_course.h"

#define MAX_INTERVALS 1000000

void ks_vcpu_course_fini(struct ks_vcpu_course *course)
{
	KS_MAP_FOR_EACH(slot, &course->series) {
		free(((struct ks_vcpu_series *)slot->value)->intervals.items);
		free(slot->value);
	}
	ks_map_fini(&course->series);
}

/* Returns NULL if the intervals of all vCPUs would exceed the limit. */
static struct ks_vcpu_series *series_up_to(struct ks_vcpu_course *course, uint64_t serial,
					   uint64_t last)
{
	struct ks_vcpu_series *series = ks_map_get(&course->series, serial);

	if (!series)
		ks_map_put(&course->series, serial, series = KS_NEW(struct ks_vcpu_series));
	while (series->intervals.len <= last && !course->overflowed) {
		KS_VEC_ADD(&series->intervals);
		course->overflowed = ++course->interval_count > MAX_INTERVALS;
	}
	return course->overflowed ? NULL : series;
}

void ks_vcpu_course_take(void *context, const struct ks_vcpu_span *span)
{
	struct ks_vcpu_course *course = context;
	uint64_t from_ns = span->start_ns - course->budget->start_ns;
	uint64_t to_ns = span->end_ns - course->budget->start_ns, length_ns = course->interval_ns;
	struct ks_vcpu_series *series =
		series_up_to(course, span->account->serial, (to_ns - 1) / length_ns);

	while (series && from_ns < to_ns) {
		uint64_t taken_ns = KS_MIN(to_ns - from_ns, length_ns - from_ns % length_ns);

		series->intervals.items[from_ns / length_ns].part_ns[span->part] += taken_ns;
		from_ns += taken_ns;
	}
}
