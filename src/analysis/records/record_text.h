/* record_text.h - single records in perf's words. All that is appended is safe for a terminal. */
#pragma once
#include "base/buf.h"
#include "perfdata/format/event.h"

/* "PERF_RECORD_COMM: name:1/1" and the like, with no newline. */
void ks_record_describe(struct ks_buf *out, const struct ks_event *ev);

/* The lines of `report -D`: the record's bytes, and what they mean. It is at @offset. */
void ks_record_dump(struct ks_buf *out, const struct ks_event *ev, uint64_t offset);
