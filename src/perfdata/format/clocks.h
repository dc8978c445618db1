/* clocks.h - what ties a recording's times to the CPU's counter, to the date, or to a guest's. */
#pragma once
#include "perfdata/format/header.h"

/* A TIME_CONV record: ns = zero + (tsc * mult >> shift). */
struct ks_time_conv {
	uint64_t shift, mult, zero;
	uint64_t cycles, mask; /* with @is_short: the counter has only the bits of @mask */
	bool is_known, is_short;
};

/* It is not known if the record is malformed, or the kernel gave no conversion. */
struct ks_time_conv ks_time_conv_decode(struct ks_cursor body);

/* @conv must be known. */
uint64_t ks_time_to_tsc(const struct ks_time_conv *conv, uint64_t time_ns);
uint64_t ks_time_from_tsc(const struct ks_time_conv *conv, uint64_t tsc);

/* What to add to a time of the recording to get nanoseconds since 1970. False if nothing says. */
bool ks_wall_clock_offset(const struct ks_header *header, uint64_t *offset_ns);

/* A vCPU's TSC is the host's, times @ratio / 2^@fraction_bits, plus @offset. */
struct ks_tsc_chunk {
	int32_t pid, vcpu;
	uint64_t offset, ratio;
	uint32_t fraction_bits;
};

void ks_tsc_chunk_put(struct ks_buf *out, const struct ks_tsc_chunk *tsc);
/* Check the cursor after it. */
struct ks_tsc_chunk ks_tsc_chunk_get(struct ks_cursor *body);
