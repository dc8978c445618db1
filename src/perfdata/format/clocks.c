#include "perfdata/format/clocks.h"

#include <time.h>

struct ks_time_conv ks_time_conv_decode(struct ks_cursor body)
{
	struct ks_time_conv conv = { .shift = ks_cursor_u64(&body), .is_known = true };

	conv.mult = ks_cursor_u64(&body);
	conv.zero = ks_cursor_u64(&body);
	/* The remaining fields were added in Linux 5.10. */
	if (ks_cursor_left(&body)) {
		conv.cycles = ks_cursor_u64(&body);
		conv.mask = ks_cursor_u64(&body);
		conv.is_known = ks_cursor_u8(&body);
		conv.is_short = ks_cursor_u8(&body);
	}
	conv.is_known = conv.is_known && !body.failed && conv.mult && conv.shift < 64;
	return conv;
}

uint64_t ks_time_to_tsc(const struct ks_time_conv *conv, uint64_t time_ns)
{
	return (uint64_t)(((unsigned __int128)(time_ns - conv->zero) << conv->shift) / conv->mult);
}

uint64_t ks_time_from_tsc(const struct ks_time_conv *conv, uint64_t tsc)
{
	if (conv->is_short)
		tsc = conv->cycles + ((tsc - conv->cycles) & conv->mask);
	return conv->zero + (uint64_t)((unsigned __int128)tsc * conv->mult >> conv->shift);
}

static bool read_clock_data(const struct ks_header *header, struct ks_clock_pair *out)
{
	struct ks_span feature = header->features[KS_FEATURE_CLOCK_DATA];
	struct ks_cursor cur = ks_cursor_over(feature.data, feature.len, header->swap);
	uint32_t version = ks_cursor_u32(&cur);

	ks_cursor_u32(&cur); /* the clock's id */
	out->wall_ns = ks_cursor_u64(&cur);
	out->time_ns = ks_cursor_u64(&cur);
	return version == 1 && !cur.failed;
}

bool ks_wall_clock_offset(const struct ks_header *header, uint64_t *offset_ns)
{
	const struct perf_event_attr *event = &header->attrs.list.items[0]->perf;
	struct ks_clock_pair pair;

	*offset_ns = 0;
	if (event->use_clockid && event->clockid == CLOCK_REALTIME)
		return true;

	bool is_given = read_clock_data(header, &pair);

	*offset_ns = pair.wall_ns - pair.time_ns;
	return is_given;
}

/*
 * A dump has the CLOCK_DATA of when its recorder started, which may be days before its own start.
 * Even its own mark is taken while the host is described, which can take seconds.
 */
struct ks_clock_pair ks_recording_start_mark(const struct ks_header *header)
{
	struct ks_clock_pair mark = header->first_mark;

	if (!mark.wall_ns && !read_clock_data(header, &mark))
		return (struct ks_clock_pair){ 0 };
	if (!mark.wall_ns || !header->first_sample_ns)
		return mark;
	return (struct ks_clock_pair){ header->first_sample_ns,
				       mark.wall_ns + (header->first_sample_ns - mark.time_ns) };
}

static char *local_time_text(uint64_t wall_ns, const char *format)
{
	time_t seconds = (time_t)(wall_ns / KS_NS_PER_S);
	struct tm local;
	char text[64];

	return seconds && localtime_r(&seconds, &local) &&
			       strftime(text, sizeof(text), format, &local)
		       ? ks_strdup(text)
		       : NULL;
}

char *ks_recording_start_text(const struct ks_header *header, const char *format)
{
	return local_time_text(ks_recording_start_mark(header).wall_ns, format);
}

char *ks_time_of_day_text(struct ks_clock_pair mark, uint64_t time_ns)
{
	uint64_t wall_ns = mark.wall_ns ? mark.wall_ns + (time_ns - mark.time_ns) : 0;
	KS_AUTO_FREE char *seconds = local_time_text(wall_ns, "%T");

	return seconds ? ks_format("%s.%03d", seconds, (int)(wall_ns % KS_NS_PER_S / KS_NS_PER_MS))
		       : NULL;
}
