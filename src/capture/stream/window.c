#include "capture/stream/window.h"

#include "base/interner.h"
#include "capture/events/host_features.h"
#include "perfdata/format/event.h"
#include "perfdata/format/record.h"

struct round {
	uint64_t number;
	uint8_t *bytes; /* the records, and then the tail */
	size_t record_bytes, tail_bytes;
};

struct segment {
	KS_VEC(struct round) rounds; /* the first is the preamble */
	uint64_t bytes;

	/* These are set when the segment ends. */
	uint64_t end_ns;
	struct ks_buf build_ids;
};

struct ks_window {
	struct ks_header *header;
	KS_VEC(struct segment) segments; /* never empty */
	uint64_t rounds, bytes;
};

static struct segment *latest(const struct ks_window *window)
{
	return &window->segments.items[window->segments.len - 1];
}

static void drop_oldest(struct ks_window *window)
{
	struct segment *oldest = window->segments.items;

	KS_VEC_FOR_EACH(round, &oldest->rounds)
		free(round->bytes);
	free(oldest->rounds.items);
	ks_buf_fini(&oldest->build_ids);
	window->bytes -= oldest->bytes;
	memmove(oldest, oldest + 1, --window->segments.len * sizeof(*oldest));
}

/* ---- As a sink ---- */

static int window_open(void *context, struct ks_header *header, struct ks_error *err KS_UNUSED)
{
	((struct ks_window *)context)->header = header;
	return 0;
}

static int window_write_round(void *context, struct ks_span records, struct ks_span tail,
			      struct ks_error *err KS_UNUSED)
{
	struct ks_window *window = context;
	struct ks_buf copy = { 0 };

	KS_VEC_RESERVE(&copy, records.len + tail.len);
	ks_buf_put(&copy, records.data, records.len);
	ks_buf_put(&copy, tail.data, tail.len);
	KS_VEC_PUSH(&latest(window)->rounds,
		    (struct round){ window->rounds++, copy.items, records.len, tail.len });
	latest(window)->bytes += copy.len;
	window->bytes += copy.len;
	return 0;
}

static int window_finish(void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	return 0;
}

static uint64_t window_size(const void *context)
{
	return ((const struct ks_window *)context)->bytes;
}

static void window_free(void *context)
{
	struct ks_window *window = context;

	while (window->segments.len)
		drop_oldest(window);
	free(window->segments.items);
	free(window);
}

struct ks_sink ks_window_sink(struct ks_window **out)
{
	struct ks_window *window = *out = KS_NEW(struct ks_window);

	KS_VEC_PUSH(&window->segments, (struct segment){ 0 });
	return (struct ks_sink){ window,	window_open, window_write_round,
				 window_finish, window_size, window_free,
				 NULL };
}

/* ---- Moving on ---- */

void ks_window_cut(struct ks_window *window, const struct ks_buf *build_ids, uint64_t now_ns)
{
	latest(window)->end_ns = now_ns;
	ks_buf_put(&latest(window)->build_ids, build_ids->items, build_ids->len);
	KS_VEC_PUSH(&window->segments, (struct segment){ 0 });
}

uint64_t ks_window_segment_bytes(const struct ks_window *window)
{
	const struct segment *segment = latest(window);
	const struct round *preamble = segment->rounds.items;

	return preamble ? segment->bytes - preamble->record_bytes - preamble->tail_bytes : 0;
}

bool ks_window_trim(struct ks_window *window, uint64_t since_ns, uint64_t max_bytes)
{
	bool was_too_large = false;

	while (window->segments.len > 1 && window->segments.items->end_ns < since_ns)
		drop_oldest(window);
	for (; window->segments.len > 2 && window->bytes > max_bytes; was_too_large = true)
		drop_oldest(window);
	return was_too_large;
}

uint64_t ks_window_rounds(const struct ks_window *window)
{
	return window->rounds;
}

/* ---- Writing it out ---- */

static void add_new_entries(struct ks_buf *out, struct ks_interner *seen,
			    const struct ks_buf *entries)
{
	for (size_t at = 0; at < entries->len;) {
		struct ks_span entry = ks_record_at(entries->items + at);
		size_t known = seen->keys.len;

		if (ks_intern(seen, entry.data, entry.len) == known)
			ks_buf_put(out, entry.data, entry.len);
		at += entry.len;
	}
}

static void set_build_ids(const struct ks_window *window, const struct ks_buf *of_latest)
{
	KS_SCOPED(ks_interner) seen = { 0 };
	KS_SCOPED(ks_buf) data = { 0 };

	KS_VEC_FOR_EACH(segment, &window->segments)
		add_new_entries(&data, &seen, &segment->build_ids);
	add_new_entries(&data, &seen, of_latest);
	ks_feature_set_own(window->header, KS_FEATURE_BUILD_ID, &data);
}

struct sample_span {
	uint64_t first_ns, last_ns;
};

static void widen_span(struct sample_span *span, const struct ks_attrs *attrs,
		       struct ks_span records)
{
	for (size_t at = 0; at < records.len;) {
		struct ks_span record = ks_record_at(records.data + at);
		const struct ks_attr *attr =
			ks_load_u32(record.data, false) == PERF_RECORD_SAMPLE
				? ks_attrs_of_record(attrs, true, record.data, record.len, false)
				: NULL;

		if (attr) {
			uint64_t time_ns = ks_load_u64(record.data + attr->sample.time, false);

			span->first_ns = KS_MIN(span->first_ns ?: time_ns, time_ns);
			span->last_ns = KS_MAX(span->last_ns, time_ns);
		}
		at += record.len;
	}
}

uint64_t ks_window_first_sample_ns(const struct ks_window *window)
{
	struct sample_span span = { 0 };

	KS_VEC_FOR_EACH(segment, &window->segments)
		KS_VEC_FOR_EACH(round, &segment->rounds)
			if (!span.first_ns)
				widen_span(&span, &window->header->attrs,
					   (struct ks_span){ round->bytes, round->record_bytes });
	return span.first_ns;
}

int ks_window_write(const struct ks_window *window, const struct ks_buf *lead, uint64_t rounds,
		    const struct ks_buf *build_ids, const struct ks_sink *sink,
		    struct ks_error *err)
{
	KS_SCOPED(ks_buf) times = { 0 };
	KS_SCOPED(ks_buf) preamble = { 0 };
	struct sample_span span = { 0 };

	set_build_ids(window, build_ids);
	ks_feature_unset(window->header, KS_FEATURE_SAMPLE_TIME);
	KS_TRY(sink->open(sink->context, window->header, err));
	KS_VEC_FOR_EACH(segment, &window->segments) {
		KS_VEC_FOR_EACH(round, &segment->rounds) {
			struct ks_span records = { round->bytes, round->number < rounds
									 ? round->record_bytes
									 : 0 };
			struct ks_span tail = { round->bytes + round->record_bytes,
						round->tail_bytes };

			/* A later preamble only repeats what the rounds before it have told. */
			if (round == segment->rounds.items && segment != window->segments.items)
				continue;
			if (round == segment->rounds.items && lead->len) {
				ks_buf_put(&preamble, lead->items, lead->len);
				ks_buf_put(&preamble, records.data, records.len);
				records = (struct ks_span){ preamble.items, preamble.len };
			}
			widen_span(&span, &window->header->attrs, records);
			KS_TRY(sink->write_round(sink->context, records, tail, err));
		}
	}
	ks_buf_u64(&times, span.first_ns);
	ks_buf_u64(&times, span.last_ns);
	ks_feature_set_own(window->header, KS_FEATURE_SAMPLE_TIME, &times);
	return sink->finish(sink->context, err);
}
