#include "perfdata/format/sample.h"

size_t ks_counter_times_size(uint64_t read_format)
{
	return 8 * (size_t)__builtin_popcountll(read_format & (PERF_FORMAT_TOTAL_TIME_ENABLED |
							       PERF_FORMAT_TOTAL_TIME_RUNNING));
}

size_t ks_sample_counters_size(struct ks_span rest, uint64_t read_format, bool swap)
{
	struct ks_cursor cur = ks_cursor_over(rest.data, rest.len, swap);
	size_t words =
		1 + (size_t)__builtin_popcountll(read_format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));
	uint64_t count = read_format & PERF_FORMAT_GROUP ? ks_cursor_u64(&cur) : 1;

	ks_cursor_bytes(&cur, ks_counter_times_size(read_format));
	ks_cursor_array(&cur, count, 8 * words);
	return cur.failed ? SIZE_MAX : cur.pos;
}
