#include "perfdata/read/counters.h"

#include "perfdata/format/sample.h"

struct counter {
	uint64_t value;
	struct ks_map by_tid; /* of an inherited event: its counters, one for each thread */
};

void ks_splitter_fini(struct ks_splitter *splitter)
{
	KS_MAP_FOR_EACH(slot, &splitter->by_id)
		ks_map_fini(&((struct counter *)slot->value)->by_tid);
	ks_map_fini(&splitter->by_id);
	ks_arena_fini(&splitter->arena);
}

void ks_splitter_start(struct ks_splitter *splitter, const struct ks_event *sample)
{
	uint64_t read_format = sample->attr->perf.read_format;

	splitter->whole = *sample;
	splitter->values = ks_event_cursor(sample, sample->sample.counters);
	/* A group has its count and times first. A lone counter has its times after the value. */
	if (read_format & PERF_FORMAT_GROUP)
		ks_cursor_bytes(&splitter->values, 8 + ks_counter_times_size(read_format));
}

static struct counter *counter_of(struct ks_splitter *splitter, struct ks_map *map, uint64_t key)
{
	struct counter *counter = ks_map_get(map, key);

	if (!counter) {
		counter = KS_ARENA_NEW(&splitter->arena, struct counter);
		ks_map_put(map, key, counter);
	}
	return counter;
}

static uint64_t period_of(struct ks_splitter *splitter, uint64_t id, uint64_t value)
{
	struct counter *counter = counter_of(splitter, &splitter->by_id, id);

	/* Since Linux 6.12 inherited events can carry counters, one for each thread. */
	if (splitter->whole.attr->perf.inherit)
		counter = counter_of(splitter, &counter->by_tid, (uint32_t)splitter->whole.tid);

	/* A value that falls belongs to a counter that was reset, or to a new thread. */
	uint64_t period = value < counter->value ? value : value - counter->value;

	counter->value = value;
	return period;
}

const struct ks_event *ks_splitter_next(struct ks_splitter *splitter, const struct ks_attrs *attrs)
{
	struct ks_cursor *values = &splitter->values;

	while (ks_cursor_left(values)) {
		uint64_t read_format = splitter->whole.attr->perf.read_format;
		uint64_t value = ks_cursor_u64(values);

		if (!(read_format & PERF_FORMAT_GROUP))
			ks_cursor_bytes(values, ks_counter_times_size(read_format));

		uint64_t id = ks_cursor_u64(values);
		const struct ks_attr *attr = ks_map_get(&attrs->by_id, id);
		uint64_t period = attr ? period_of(splitter, id, value) : 0;

		if (read_format & PERF_FORMAT_LOST)
			ks_cursor_u64(values);
		if (!period)
			continue;

		struct ks_event *part = &splitter->part;

		*part = splitter->whole;
		part->attr = attr;
		part->id = id;
		part->sample.period = period;
		/* Tracepoint fields are those of the event that took the sample. */
		if (attr != splitter->whole.attr)
			part->sample.raw = (struct ks_span){ 0 };
		return part;
	}
	return NULL;
}
