#include "result/series.h"

#include <inttypes.h>

#include "base/buf.h"

/* Doubled six times, this is one millisecond. */
#define FIRST_INTERVAL_NS 15625
/* With longer steps, too few would be left to choose a span from. */
#define MAX_SHIFT 3

static uint32_t interval_of(const struct ks_time_axis *axis, uint64_t time_ns)
{
	return time_ns > axis->start_ns && axis->interval_ns
		       ? (uint32_t)((time_ns - axis->start_ns) / axis->interval_ns)
		       : 0;
}

static void make_room(struct ks_time_axis *axis, uint64_t time_ns)
{
	while (axis->interval_ns && time_ns > axis->start_ns &&
	       (time_ns - axis->start_ns) >> KS_AXIS_BITS >= axis->interval_ns)
		axis->interval_ns *= 2;
}

void ks_time_axis_reach(struct ks_time_axis *axis, uint64_t time_ns)
{
	if (!axis->interval_ns) {
		axis->start_ns = time_ns;
		axis->interval_ns = FIRST_INTERVAL_NS;
	}
	axis->end_ns = KS_MAX(axis->end_ns, time_ns);
	make_room(axis, time_ns);
}

void ks_series_set_fini(struct ks_series_set *set)
{
	free(set->points.items);
	free(set->latest.items);
}

static bool is_peak(const struct ks_series_set *set, uint32_t series)
{
	return set->peaks && set->peaks >> series % set->width & 1;
}

static uint64_t combine(const struct ks_series_set *set, uint32_t series, uint64_t a, uint64_t b)
{
	return is_peak(set, series) ? KS_MAX(a, b) : a + KS_MIN(b, UINT64_MAX - a);
}

static void put(struct ks_series_set *set, struct ks_series_point point)
{
	if (!point.value)
		return;
	while (set->latest.len <= point.series)
		KS_VEC_PUSH(&set->latest, 0);

	uint32_t *latest = &set->latest.items[point.series];
	struct ks_series_point *last = *latest ? &set->points.items[*latest - 1] : NULL;

	if (last && last->interval == point.interval) {
		last->value = combine(set, point.series, last->value, point.value);
		return;
	}
	KS_VEC_PUSH(&set->points, point);
	*latest = (uint32_t)set->points.len;
}

/* How often the axis has doubled its intervals since the points were made. */
static unsigned int lag_of(const struct ks_series_set *set)
{
	uint64_t factor = set->interval_ns ? set->axis->interval_ns / set->interval_ns : 1;

	return (unsigned int)__builtin_ctzll(factor | 1 << KS_AXIS_BITS);
}

static void catch_up(struct ks_series_set *set)
{
	size_t count = set->points.len;
	unsigned int lag = lag_of(set);

	KS_VEC_FOR_EACH(latest, &set->latest)
		*latest = 0;
	set->points.len = 0;
	set->interval_ns = set->axis->interval_ns;
	for (size_t i = 0; i < count; i++) {
		struct ks_series_point point = set->points.items[i];

		point.interval >>= lag;
		put(set, point);
	}
}

void ks_series_spread(struct ks_series_set *set, uint32_t series, uint64_t from_ns, uint64_t to_ns,
		      uint64_t value)
{
	const struct ks_time_axis *axis = set->axis;

	if (!value)
		return;
	make_room(set->axis, to_ns);
	if (KS_UNLIKELY(set->interval_ns != axis->interval_ns))
		catch_up(set);
	from_ns = KS_MIN(KS_MAX(from_ns, axis->start_ns), to_ns);

	uint32_t last = interval_of(axis, to_ns - (from_ns < to_ns));
	uint64_t given = 0;

	for (uint32_t at = interval_of(axis, from_ns); at < last; at++) {
		uint64_t done_ns = axis->start_ns + (at + 1) * axis->interval_ns - from_ns;
		uint64_t due = (uint64_t)((unsigned __int128)value * done_ns / (to_ns - from_ns));

		put(set, (struct ks_series_point){ series, at,
						   is_peak(set, series) ? value : due - given });
		given = is_peak(set, series) ? 0 : due;
	}
	put(set, (struct ks_series_point){ series, last, value - given });
}

struct ks_series_set ks_series_regrouped(const struct ks_series_set *set, const uint32_t *new_rows)
{
	struct ks_series_set made = { set->axis, set->width, set->peaks,
				      .interval_ns = set->interval_ns };

	KS_VEC_FOR_EACH(point, &set->points) {
		uint32_t row = new_rows[point->series / set->width];

		if (row != KS_NO_ROW)
			put(&made,
			    (struct ks_series_point){ row * set->width + point->series % set->width,
						      point->interval, point->value });
	}
	return made;
}

void ks_series_regroup(struct ks_series_set *set, const uint32_t *new_rows)
{
	if (!set)
		return;

	struct ks_series_set made = ks_series_regrouped(set, new_rows);

	ks_series_set_fini(set);
	*set = made;
}

static int compare_points(const void *left, const void *right)
{
	const struct ks_series_point *a = left, *b = right;

	return KS_COMPARE(a->series, b->series) ?: KS_COMPARE(a->interval, b->interval);
}

static void write_points(struct ks_buf *out, const struct ks_series_set *set, unsigned int shift)
{
	const struct ks_series_point *points = set->points.items;
	uint32_t series = 0, next_step = 0;

	for (size_t i = 0; i < set->points.len;) {
		uint32_t step = points[i].interval >> shift;
		uint64_t value = 0;

		for (; series < points[i].series; series++, next_step = 0)
			ks_buf_u8(out, '|');
		for (; i < set->points.len && points[i].series == series &&
		       points[i].interval >> shift == step;
		     i++)
			value = combine(set, series, value, points[i].value);
		if (next_step)
			ks_buf_u8(out, ' ');
		if (step != next_step)
			ks_buf_format(out, "%" PRIu32 ":", step);
		ks_buf_format(out, "%" PRIu64, value);
		next_step = step + 1;
	}
}

struct ks_series_text ks_series_encode(struct ks_series_set *set, size_t max_bytes)
{
	uint32_t last = interval_of(set->axis, set->axis->end_ns);
	unsigned int lag = lag_of(set);
	struct ks_buf out = { 0 };

	KS_VEC_FOR_EACH(point, &set->points)
		point->interval = KS_MIN(point->interval >> lag, last);
	set->interval_ns = set->axis->interval_ns;
	KS_VEC_SORT(&set->points, compare_points);
	for (unsigned int shift = 0; shift <= MAX_SHIFT; shift++, out.len = 0) {
		write_points(&out, set, shift);
		if (out.len <= max_bytes)
			return (struct ks_series_text){ ks_buf_text(&out), shift };
	}
	write_points(&out, set, KS_AXIS_BITS);
	return (struct ks_series_text){ ks_buf_text(&out), KS_AXIS_BITS };
}
