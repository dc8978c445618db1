/* triggers.h - a dump's triggers in words and in rows, for the recorder, `info` and `why`. */
#pragma once
#include "machine/model/time_range.h"
#include "perfdata/chunks/trigger_chunks.h"
#include "result/row.h"

/*
 * Returns "vCPU 0 of web stalled for 717 ms at 13:01:24.278", where @label names the VM. @mark may
 * be zeroes. The caller frees it.
 */
char *ks_trigger_text(const struct ks_trigger *trigger, const char *label,
		      struct ks_clock_pair mark);

/* Returns the span in which to look for the causes of a stall or of steal. */
struct ks_time_range ks_trigger_span(const struct ks_trigger *trigger,
				     const struct ks_header *header);

/* Returns that span as --time takes it, "+10.131,+10.849". A signal has none, and gives NULL. */
char *ks_trigger_span_text(const struct ks_trigger *trigger, const struct ks_header *header);

/* Adds the cells that describe @trigger to @row. */
void ks_row_put_trigger(struct ks_row *row, const struct ks_trigger *trigger, const char *label,
			const struct ks_header *header);
