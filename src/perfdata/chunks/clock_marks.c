#include "perfdata/chunks/clock_marks.h"

/* The rounding then adds up to less than 1 ns a minute, for a counter of up to 18 GHz. */
#define SHIFT 40

void ks_clock_mark_put(struct ks_buf *out, const struct ks_clock_mark *mark)
{
	ks_buf_u64(out, mark->time_ns);
	ks_buf_u64(out, mark->tsc);
	ks_buf_u64(out, mark->wall_ns);
}

struct ks_clock_mark ks_clock_mark_get(struct ks_cursor *body)
{
	struct ks_clock_mark mark = { .time_ns = ks_cursor_u64(body) };

	mark.tsc = ks_cursor_u64(body);
	mark.wall_ns = ks_cursor_u64(body);
	return mark;
}

struct ks_time_conv ks_time_conv_between(const struct ks_clock_mark *first,
					 const struct ks_clock_mark *last)
{
	struct ks_time_conv conv = { .shift = SHIFT };

	if (last->tsc <= first->tsc || last->time_ns <= first->time_ns)
		return conv;
	conv.mult = (uint64_t)(((unsigned __int128)(last->time_ns - first->time_ns) << SHIFT) /
			       (last->tsc - first->tsc));
	conv.is_known = conv.mult;
	conv.zero = first->time_ns - ks_time_from_tsc(&conv, first->tsc);
	return conv;
}
