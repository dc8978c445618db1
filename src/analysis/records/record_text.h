/* record_text.h - describes single records in perf's words. The text is safe for a terminal. */
#pragma once
#include "base/buf.h"
#include "perfdata/format/event.h"

/* Appends "PERF_RECORD_COMM: name:1/1" or the like, with no newline. */
void ks_record_describe(struct ks_buf *out, const struct ks_event *ev);

/* Appends the lines of `report -D` for the record at @offset: its bytes and their meaning. */
void ks_record_dump(struct ks_buf *out, const struct ks_event *ev, uint64_t offset);
