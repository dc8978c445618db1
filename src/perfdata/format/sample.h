/* sample.h - decoding a sample. It is inline because it runs for nearly every record. */
#pragma once
#include "perfdata/format/event.h"

/* Returns the size of the times enabled and running in a PERF_SAMPLE_READ. */
size_t ks_counter_times_size(uint64_t read_format);

/* Returns the size of the PERF_SAMPLE_READ at the start of @rest, or SIZE_MAX if it is cut. */
size_t ks_sample_counters_size(struct ks_span rest, uint64_t read_format, bool swap);

/* Takes an array that follows its count off the front of @rest. */
static KS_ALWAYS_INLINE bool ks_sample_take(struct ks_span *rest, size_t count_size,
					    size_t item_size, bool swap, struct ks_span *out)
{
	if (KS_UNLIKELY(rest->len < count_size))
		return false;

	uint64_t count = ks_load_uint(rest->data, count_size, swap);
	size_t left = rest->len - count_size;

	if (KS_UNLIKELY(count > left / item_size))
		return false;
	*out = (struct ks_span){ rest->data + count_size, count * item_size };
	*rest = (struct ks_span){ out->data + out->len, left - out->len };
	return true;
}

_Static_assert(offsetof(struct ks_event, tid) == offsetof(struct ks_event, pid) + 4,
	       "pid and tid are copied together");

/*
 * Returns false if the record is too short. With @plain_only it also refuses a sample that carries
 * counters or may have a deferred call chain, since those need the slow path.
 */
static KS_ALWAYS_INLINE bool ks_sample_decode(struct ks_event *ev, struct ks_span record,
					      const struct ks_attr *attr, bool swap,
					      bool plain_only)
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
	if (KS_LIKELY(at->tid) && !swap) {
		/* One store writes both, so that a later load of the pair can be forwarded. */
		memcpy((char *)ev + offsetof(struct ks_event, pid), data + at->tid, 8);
	} else if (at->tid) {
		ev->pid = (int32_t)ks_load_u32(data + at->tid, swap);
		ev->tid = (int32_t)ks_load_u32(data + at->tid + 4, swap);
	} else {
		ev->pid = ev->tid = -1;
	}
	ev->cpu = at->cpu ? (int32_t)ks_load_u32(data + at->cpu, swap) : -1;
	sample->ip = at->ip ? ks_load_u64(data + at->ip, swap) : 0;
	sample->addr = at->addr ? ks_load_u64(data + at->addr, swap) : 0;
	if (at->period)
		sample->period = ks_load_u64(data + at->period, swap);
	else
		sample->period = attr->perf.freq ? 1 : attr->perf.sample_period ?: 1;

	struct ks_span rest = { data + at->size, record.len - at->size };
	uint32_t type = attr->parts;

	if (plain_only && KS_UNLIKELY(type & (PERF_SAMPLE_READ | KS_PART_DEFERRED)))
		return false;
	sample->counters = sample->callchain = sample->raw = (struct ks_span){ 0 };
	if (!plain_only && type & PERF_SAMPLE_READ) {
		size_t size = ks_sample_counters_size(rest, attr->perf.read_format, swap);

		if (size > rest.len)
			return false;
		sample->counters = (struct ks_span){ rest.data, size };
		rest = (struct ks_span){ rest.data + size, rest.len - size };
	}
	if (type & PERF_SAMPLE_CALLCHAIN && !ks_sample_take(&rest, 8, 8, swap, &sample->callchain))
		return false;
	if (type & PERF_SAMPLE_RAW && !ks_sample_take(&rest, 4, 1, swap, &sample->raw))
		return false;
	sample->rest = rest;
	return true;
}

/* Returns false unless @record is a whole native-endian sample of a KS_PART_BARE_HIT event. */
static KS_ALWAYS_INLINE bool ks_hit_decode(struct ks_hit *hit, struct ks_span record,
					   const struct ks_attr *attr)
{
	const struct ks_layout at = attr->sample;
	const uint8_t *data = record.data;

	if (KS_UNLIKELY(ks_load_u32(data, false) != PERF_RECORD_SAMPLE ||
			!(attr->parts & KS_PART_BARE_HIT) || record.len < at.size))
		return false;
	hit->time_ns = ks_load_u64(data + at.time, false);
	memcpy((char *)hit + offsetof(struct ks_hit, pid), data + at.tid, 8);
	hit->cpu = (int32_t)ks_load_u32(data + at.cpu, false);
	return ks_sample_take(&(struct ks_span){ data + at.size, record.len - at.size }, 4, 1,
			      false, &hit->raw);
}
