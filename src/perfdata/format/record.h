/* record.h - the bounds of a record that the kernel or we have written, and that is thus whole. */
#pragma once
#include "base/bytes.h"
#include "perfdata/format/format.h"

static inline size_t ks_record_size(const uint8_t *record, bool swap)
{
	return ks_load_u16(record + offsetof(struct perf_event_header, size), swap);
}

/* Returns the record that begins at @start, which is in our byte order. */
static inline struct ks_span ks_record_at(const uint8_t *start)
{
	return (struct ks_span){ start, ks_record_size(start, false) };
}
