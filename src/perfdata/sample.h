/* sample.h - decoding a sample. It is inline because it runs for nearly every record. */
#pragma once
#include "perfdata/event.h"

/* Steps over PERF_SAMPLE_READ. */
void ks_sample_skip_counters(struct ks_cursor *cur, uint64_t read_format);

static KS_ALWAYS_INLINE struct ks_span ks_sample_array(struct ks_cursor *cur, uint64_t count,
						       size_t item_size)
{
	const uint8_t *data = ks_cursor_array(cur, count, item_size);

	return (struct ks_span){ data, cur->failed ? 0 : count * item_size };
}

/* False if the record is too short for its fields. */
static KS_ALWAYS_INLINE bool ks_sample_decode(struct ks_event *ev, struct ks_span record,
					      const struct ks_attr *attr, bool swap)
{
	const struct ks_layout *at = &attr->sample;
	const uint8_t *data = record.data;
	struct ks_sample *sample = &ev->sample;

	if (KS_UNLIKELY(record.len < at->size))
		return false;

	ev->type = PERF_RECORD_SAMPLE;
	ev->misc = ks_load_u16(data + 4, swap);
	ev->swap = swap;
	ev->record = record;
	ev->attr = attr;
	ev->time_ns = at->time ? ks_load_u64(data + at->time, swap) : 0;
	ev->id = at->id ? ks_load_u64(data + at->id, swap) : 0;
	ev->pid = at->tid ? (int32_t)ks_load_u32(data + at->tid, swap) : -1;
	ev->tid = at->tid ? (int32_t)ks_load_u32(data + at->tid + 4, swap) : -1;
	ev->cpu = at->cpu ? (int32_t)ks_load_u32(data + at->cpu, swap) : -1;
	sample->ip = at->ip ? ks_load_u64(data + at->ip, swap) : 0;
	sample->addr = at->addr ? ks_load_u64(data + at->addr, swap) : 0;
	if (at->period)
		sample->period = ks_load_u64(data + at->period, swap);
	else
		sample->period = attr->perf.freq ? 1 : attr->perf.sample_period ?: 1;

	struct ks_cursor cur = { .data = data, .len = record.len, .pos = at->size, .swap = swap };
	uint64_t type = attr->perf.sample_type;

	sample->counters = sample->callchain = sample->raw = (struct ks_span){ 0 };
	if (KS_UNLIKELY(type & PERF_SAMPLE_READ)) {
		struct ks_cursor counters = cur;

		ks_sample_skip_counters(&counters, attr->perf.read_format);
		if (counters.failed)
			return false;
		sample->counters = ks_sample_array(&cur, counters.pos - cur.pos, 1);
	}
	if (type & PERF_SAMPLE_CALLCHAIN)
		sample->callchain = ks_sample_array(&cur, ks_cursor_u64(&cur), 8);
	if (type & PERF_SAMPLE_RAW)
		sample->raw = ks_sample_array(&cur, ks_cursor_u32(&cur), 1);
	sample->rest = (struct ks_span){ data + cur.pos, ks_cursor_left(&cur) };
	return !cur.failed;
}
