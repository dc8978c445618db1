#include "perfdata/chunks/clock_marks.h"

/* With this shift, rounding adds up to less than 1 ns a minute for a counter of up to 18 GHz. */
#define SHIFT 40

struct ks_time_conv ks_time_conv_between(const struct ks_clock_chunk *first,
					 const struct ks_clock_chunk *last)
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
