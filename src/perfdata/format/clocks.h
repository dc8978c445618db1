/* clocks.h - converts a recording's times to and from the TSC, and to the time of day. */
#pragma once
#include "perfdata/format/header.h"

/* A TIME_CONV record: ns = zero + (tsc * mult >> shift). */
struct ks_time_conv {
	uint64_t shift, mult, zero;
	uint64_t cycles, mask; /* with @is_short: the counter has only the bits of @mask */
	bool is_known, is_short;
};

/* The result is not @is_known if the record is malformed, or the kernel gave no conversion. */
struct ks_time_conv ks_time_conv_decode(struct ks_cursor body);

/* These two require @conv->is_known. */
uint64_t ks_time_to_tsc(const struct ks_time_conv *conv, uint64_t time_ns);
uint64_t ks_time_from_tsc(const struct ks_time_conv *conv, uint64_t tsc);

/* Gets the offset from the recording's clock to the time since 1970; false if it is not given. */
bool ks_wall_clock_offset(const struct ks_header *header, uint64_t *offset_ns);

/*
 * Returns the moment at which the recording began, which is that of its first sample if the header
 * has that. Returns zeroes if the recording does not tell the time of day.
 */
struct ks_clock_pair ks_recording_start_mark(const struct ks_header *header);

#define KS_TIME_FOR_PEOPLE "%F %T %Z"
#define KS_TIME_FOR_SCRIPTS "%FT%T%z"

/* Returns that moment in local time, by strftime()'s @format, or NULL. The caller frees it. */
char *ks_recording_start_text(const struct ks_header *header, const char *format);

/* Returns @time_ns in local time, as "13:25:07.420", or NULL if @mark is zeroes. Likewise. */
char *ks_time_of_day_text(struct ks_clock_pair mark, uint64_t time_ns);
