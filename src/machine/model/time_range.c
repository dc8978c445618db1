#include "machine/model/time_range.h"

#include <time.h>

#include "perfdata/format/clocks.h"

static uint64_t time_at_percent(const struct ks_header *header, double percent)
{
	uint64_t span_ns = header->last_sample_ns - header->first_sample_ns;
	double offset_ns = (double)span_ns * percent / 100 + 0.5;

	return offset_ns >= (double)span_ns ? header->last_sample_ns
					    : header->first_sample_ns + (uint64_t)offset_ns;
}

/* @days are added to its date, or to that of @today. Returns the nanoseconds since 1970. */
static __int128 wall_ns_of(struct ks_time_of_day time, struct tm today, int days)
{
	struct tm local = { .tm_year = time.year ? time.year - 1900 : today.tm_year,
			    .tm_mon = time.year ? time.month - 1 : today.tm_mon,
			    .tm_mday = (time.year ? time.day : today.tm_mday) + days,
			    .tm_hour = time.hour,
			    .tm_min = time.minute,
			    .tm_isdst = -1 };

	return (__int128)mktime(&local) * KS_NS_PER_S + time.ns;
}

static __int128 distance(__int128 a, __int128 b)
{
	return a < b ? b - a : a - b;
}

/* A recording may run past midnight, so a time with no date is the one nearest to its middle. */
static uint64_t time_at(struct ks_time_of_day time, const struct ks_header *header,
			struct ks_clock_pair mark)
{
	uint64_t middle_ns = header->last_sample_ns
				     ? header->first_sample_ns / 2 + header->last_sample_ns / 2
				     : mark.time_ns;
	__int128 offset_ns = (__int128)mark.wall_ns - mark.time_ns, near_ns = offset_ns + middle_ns;
	time_t seconds = (time_t)(near_ns / KS_NS_PER_S);
	struct tm today = { 0 };

	localtime_r(&seconds, &today);

	__int128 best_ns = wall_ns_of(time, today, 0);

	for (int days = -1; !time.year && days <= 1; days += 2) {
		__int128 other_ns = wall_ns_of(time, today, days);

		if (distance(other_ns, near_ns) < distance(best_ns, near_ns))
			best_ns = other_ns;
	}
	/* An end of 0 would mean no end. */
	return (uint64_t)KS_MIN(KS_MAX(best_ns - offset_ns, 1), (__int128)UINT64_MAX);
}

static int resolve_times_of_day(struct ks_time_range *range, const struct ks_header *header,
				struct ks_error *err)
{
	struct ks_clock_pair mark = ks_recording_start_mark(header);

	if (!mark.wall_ns)
		return ks_fail(err, -ENODATA,
			       "it does not record the time of day, which perf does only with -k; "
			       "give --time in seconds from its start, as in +2,+5");
	range->from_ns = range->from_time.is_given ? time_at(range->from_time, header, mark) : 0;
	range->to_ns = range->to_time.is_given ? time_at(range->to_time, header, mark) : 0;
	if (range->to_ns && range->to_ns < range->from_ns)
		return ks_fail(err, -EINVAL, "--time ends before it begins; swap its two times");
	return 0;
}

int ks_time_range_resolve(struct ks_time_range *range, const struct ks_header *header,
			  struct ks_error *err)
{
	if (range->from_time.is_given || range->to_time.is_given)
		return resolve_times_of_day(range, header, err);
	if (range->from_start && !range->is_resolved) {
		range->from_offset_ns = range->from_ns;
		range->to_offset_ns = range->to_ns;
	}
	range->is_resolved = true;
	if (range->to_percent == 0 && !range->from_offset_ns && !range->to_offset_ns)
		return 0;
	if (!header->last_sample_ns || header->last_sample_ns < header->first_sample_ns)
		return ks_fail(err, -ENODATA,
			       "it does not record the times of its first and last sample; give "
			       "--time in seconds of its clock, which `kvmscope script` shows");
	if (range->to_percent == 0) {
		uint64_t room_ns = UINT64_MAX - header->first_sample_ns;

		range->from_ns = header->first_sample_ns + KS_MIN(range->from_offset_ns, room_ns);
		if (range->to_offset_ns)
			range->to_ns =
				header->first_sample_ns + KS_MIN(range->to_offset_ns, room_ns);
		return 0;
	}
	range->from_ns = time_at_percent(header, range->from_percent);
	range->to_ns = time_at_percent(header, range->to_percent);
	/* Adjacent slices must share no sample. An end of 0 would mean no end. */
	if (range->to_percent < 100)
		range->to_ns = KS_MAX(range->to_ns, 2) - 1;
	return 0;
}
