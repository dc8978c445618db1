#include "capture/stream/stream.h"

#include "base/clock.h"
#include "capture/events/host_features.h"
#include "capture/stream/sweeper.h"
#include "perfdata/format/encode.h"
#include "perfdata/write/writer.h"

#define SPARE_BYTES ((size_t)64 << 10)
/* Once sampling has stopped, the scans of the guests' folders get this much longer. */
#define LAST_SCAN_WAIT_NS (5 * KS_NS_PER_S)

struct ks_stream {
	struct ks_header *header;
	struct ks_buf records;
	struct ks_repeats repeats;

	struct ks_buf feed; /* read by the session, up to @fed */
	size_t fed;
	struct ks_session *session;
	struct ks_sweeper sweeper;
	size_t largest_round; /* since the last sweep */
	bool forgets_names;   /* it may run for good, so it keeps only the dsos that have names */

	/* These belong to the present recording, and are all zeroes while there is none. */
	struct ks_sink sink;
	struct ks_symbol_log *names;
	uint64_t first_sample_ns, last_sample_ns;
};

static ssize_t read_feed(void *context, void *data, size_t size)
{
	struct ks_stream *stream = context;

	size = KS_MIN(size, stream->feed.len - stream->fed);
	if (!size)
		return -EAGAIN;
	memcpy(data, stream->feed.items + stream->fed, size);
	stream->fed += size;
	return (ssize_t)size;
}

int ks_stream_open(struct ks_header *header, const struct ks_symbol_options *symbols,
		   struct ks_notes *notes, struct ks_stream **out, struct ks_error *err)
{
	struct ks_stream *stream = KS_NEW(struct ks_stream);
	struct ks_recording *recording;

	stream->header = header;
	ks_pipe_header_encode(&stream->feed, header);
	if (ks_recording_open_live(read_feed, stream, &recording, err)) {
		ks_stream_free(stream);
		return err->code;
	}
	stream->session = ks_session_new(recording, symbols, notes);
	ks_session_run(stream->session);
	*out = stream;
	return 0;
}

static void drop_sink(struct ks_stream *stream)
{
	if (stream->sink.free)
		stream->sink.free(stream->sink.context);
	ks_symbol_log_free(stream->names);
}

void ks_stream_free(struct ks_stream *stream)
{
	if (!stream)
		return;
	drop_sink(stream);
	ks_session_free(stream->session);
	ks_buf_fini(&stream->feed);
	ks_buf_fini(&stream->records);
	ks_buf_fini(&stream->repeats.samples);
	free(stream);
}

uint64_t ks_stream_chunk_id(const struct ks_stream *stream)
{
	return ks_sink_chunk_id(stream->header);
}

static void set_build_ids(struct ks_stream *stream)
{
	KS_SCOPED(ks_buf) data = { 0 };

	ks_symbol_log_build_ids(stream->names, &data);
	ks_feature_set_own(stream->header, KS_FEATURE_BUILD_ID, &data);
}

static void name_sample(void *context, const struct ks_event *ev)
{
	struct ks_stream *stream = context;

	ks_symbol_log_pass_time(stream->names, ev->time_ns);
	if (ev->type != PERF_RECORD_SAMPLE)
		return;
	ks_symbol_log_add_sample(stream->names, ev);
	stream->first_sample_ns = stream->first_sample_ns ?: ev->time_ns;
	stream->last_sample_ns = KS_MAX(stream->last_sample_ns, ev->time_ns);
}

/* A recording ends with its files' build-ids, so no dso may be swept away before that. */
static void mark_dsos(void *context, struct ks_sweep *sweep)
{
	const struct ks_stream *stream = context;

	if (stream->forgets_names) {
		ks_symbol_log_mark(stream->names, sweep);
		return;
	}
	KS_VEC_FOR_EACH(dso, &stream->session->machines->dsos)
		ks_sweep_keep_dso(sweep, *dso);
}

void ks_stream_forget_names(struct ks_stream *stream)
{
	ks_symbol_log_free(stream->names);
	stream->names = ks_symbol_log_new(stream->session->machines);
	stream->forgets_names = true;
}

int ks_stream_set_sink(struct ks_stream *stream, struct ks_sink sink, struct ks_error *err)
{
	if (stream->names)
		stream->forgets_names = stream->session->was_flushed = true;
	else
		ks_session_observe(stream->session, (struct ks_observer){ name_sample, mark_dsos,
									  .context = stream });
	drop_sink(stream);
	stream->sink = sink;
	stream->names = ks_symbol_log_new(stream->session->machines);
	stream->first_sample_ns = stream->last_sample_ns = 0;
	ks_feature_unset(stream->header, KS_FEATURE_SAMPLE_TIME);
	set_build_ids(stream);
	return sink.open(sink.context, stream->header, err);
}

struct ks_buf *ks_stream_records(struct ks_stream *stream)
{
	return &stream->records;
}

struct ks_repeats *ks_stream_repeats(struct ks_stream *stream)
{
	const struct ks_session *session = stream->session;

	return stream->names && session->observers.len == 1 && !session->scan ? &stream->repeats
									      : NULL;
}

uint64_t ks_stream_samples(const struct ks_stream *stream)
{
	return ks_recording_stats(stream->session->recording)->records[PERF_RECORD_SAMPLE] +
	       stream->repeats.count;
}

/* The new names go before the round's end, so that a reader has them when it needs them. */
int ks_stream_write(struct ks_stream *stream, struct ks_span records, struct ks_error *err)
{
	struct ks_buf *repeats = &stream->repeats.samples;
	KS_SCOPED(ks_buf) tail = { 0 };

	ks_symbol_log_flush(stream->names, ks_stream_chunk_id(stream), &tail);
	if (!records.len && !tail.len)
		return 0;
	ks_encode_mark(&tail, KS_RECORD_FINISHED_ROUND);
	if (repeats->len) {
		KS_TRY(stream->sink.write_round(stream->sink.context, records,
						(struct ks_span){ tail.items, 0 }, err));
		records = (struct ks_span){ repeats->items, repeats->len };
		repeats->len = 0;
		stream->last_sample_ns = KS_MAX(stream->last_sample_ns, stream->repeats.last_ns);
	}
	return stream->sink.write_round(stream->sink.context, records,
					(struct ks_span){ tail.items, tail.len }, err);
}

int ks_stream_write_trace(struct ks_stream *stream, const struct ks_span *parts, size_t count,
			  struct ks_error *err)
{
	return stream->sink.write_trace(stream->sink.context, parts, count, err);
}

/* One burst of events must not set the use of memory for good. */
static void shrink_buffers(struct ks_stream *stream)
{
	if (KS_MAX(KS_MAX(stream->feed.cap, stream->records.cap), stream->repeats.samples.cap) >
	    4 * stream->largest_round + SPARE_BYTES) {
		ks_buf_shrink(&stream->feed);
		ks_buf_shrink(&stream->records);
		ks_buf_shrink(&stream->repeats.samples);
	}
	/* Always trim: a block that the burst filled may have been in use at the last sweep. */
	ks_recording_trim(stream->session->recording);
	stream->largest_round = 0;
}

int ks_stream_end_round(struct ks_stream *stream, struct ks_error *err)
{
	struct ks_buf spent = stream->feed;
	size_t size = stream->records.len;

	stream->largest_round = KS_MAX(stream->largest_round, size + stream->repeats.samples.len);
	stream->feed = stream->records;
	stream->records = spent;
	stream->records.len = stream->fed = 0;
	/* Even an empty round moves time on, and so releases the round before it. */
	ks_encode_mark(&stream->feed, KS_RECORD_FINISHED_ROUND);
	ks_session_run(stream->session);
	if (stream->names)
		KS_TRY(ks_stream_write(stream, (struct ks_span){ stream->feed.items, size }, err));
	if (ks_sweeper_is_due(&stream->sweeper)) {
		shrink_buffers(stream);
		ks_sweeper_run(&stream->sweeper, stream->session);
	}
	return 0;
}

int ks_stream_end_recording(struct ks_stream *stream, struct ks_error *err)
{
	KS_SCOPED(ks_buf) data = { 0 };

	/* Two rounds release the last events, and a third writes what observers made of them. */
	for (int round = 0; round < 3; round++)
		KS_TRY(ks_stream_end_round(stream, err));
	if (!stream->names)
		return 0;

	set_build_ids(stream);
	ks_buf_u64(&data, stream->first_sample_ns);
	ks_buf_u64(&data, stream->last_sample_ns);
	ks_feature_set_own(stream->header, KS_FEATURE_SAMPLE_TIME, &data);
	return stream->sink.finish(stream->sink.context, err);
}

int ks_stream_finish(struct ks_stream *stream, struct ks_error *err)
{
	stream->session->machines->scan_deadline_ns =
		ks_clock_ns(CLOCK_MONOTONIC) + LAST_SCAN_WAIT_NS;
	return ks_stream_end_recording(stream, err);
}

struct ks_session *ks_stream_session(const struct ks_stream *stream)
{
	return stream->session;
}

struct ks_symbol_log *ks_stream_symbol_log(const struct ks_stream *stream)
{
	return stream->names;
}

uint64_t ks_stream_size(const struct ks_stream *stream)
{
	return stream->names ? stream->sink.size(stream->sink.context) : 0;
}
