#include "capture/record/stream.h"

#include <unistd.h>

#include "capture/events/host_features.h"
#include "capture/record/sweeper.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/write/deflate.h"
#include "perfdata/write/writer.h"

#define SPARE_BYTES ((size_t)64 << 10)

struct ks_stream {
	struct ks_header *header;
	struct ks_buf records;

	struct ks_buf feed; /* read by the session, up to @fed */
	size_t fed;
	struct ks_session *session;
	KS_VEC(struct ks_observer) observers;

	struct ks_writer *writer;
	struct ks_deflater *deflater;
	struct ks_buf packed;
	bool past_first_round;
	struct ks_symbol_keeper *keeper;
	uint64_t first_sample_ns, last_sample_ns;
	struct ks_sweeper sweeper;
	size_t largest_round; /* since the last sweep */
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

static void run_session(struct ks_stream *stream)
{
	for (const struct ks_event *ev; (ev = ks_session_next(stream->session));) {
		KS_VEC_FOR_EACH(observer, &stream->observers)
			observer->on_event(observer->context, ev);
		if (ev->type != PERF_RECORD_SAMPLE || !stream->keeper)
			continue;
		ks_symbol_keeper_add_sample(stream->keeper, ev);
		stream->first_sample_ns = stream->first_sample_ns ?: ev->time_ns;
		stream->last_sample_ns = ev->time_ns;
	}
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
	run_session(stream);
	*out = stream;
	return 0;
}

void ks_stream_free(struct ks_stream *stream)
{
	if (!stream)
		return;
	ks_symbol_keeper_free(stream->keeper);
	ks_deflater_free(stream->deflater);
	ks_buf_fini(&stream->packed);
	ks_writer_free(stream->writer);
	ks_session_free(stream->session);
	free(stream->observers.items);
	ks_buf_fini(&stream->feed);
	ks_buf_fini(&stream->records);
	free(stream);
}

uint64_t ks_stream_chunk_id(const struct ks_stream *stream)
{
	return stream->header->attrs.list.items[0]->ids.items[0];
}

/* The files with no sample, whose mappings told their build-ids. */
static void put_mapped_build_ids(const struct ks_machines *machines, struct ks_buf *out)
{
	KS_VEC_FOR_EACH(dso, &machines->dsos)
		if ((*dso)->machine == machines->host && (*dso)->kind == KS_DSO_FILE &&
		    (*dso)->build_id.len && !(*dso)->load_tried)
			ks_encode_file_id(out,
					  &(struct ks_file_id){ KS_HOST_PID, PERF_RECORD_MISC_USER,
								(*dso)->build_id, (*dso)->path });
}

static void set_build_ids(struct ks_stream *stream)
{
	KS_SCOPED(ks_buf) data = { 0 };

	ks_symbol_keeper_build_ids(stream->keeper, &data);
	put_mapped_build_ids(stream->session->machines, &data);
	ks_feature_set_own(stream->header, KS_FEATURE_BUILD_ID, &data);
}

static void set_compression(struct ks_stream *stream)
{
	KS_SCOPED(ks_buf) data = { 0 };

	if (!stream->deflater)
		return;
	ks_deflater_feature(stream->deflater, &data);
	ks_feature_set_own(stream->header, KS_FEATURE_COMPRESSED, &data);
}

int ks_stream_keep(struct ks_stream *stream, int fd, const char *name, bool as_pipe,
		   int compression_level, struct ks_error *err)
{
	KS_SCOPED(ks_buf) chunks = { 0 };

	if (isatty(fd))
		return ks_fail(err, -ENOTTY,
			       "a recording is not for a terminal; name a file with -o");
	stream->keeper = ks_symbol_keeper_new(stream->session->machines);
	stream->deflater = compression_level ? ks_deflater_new(compression_level) : NULL;
	set_compression(stream);
	if (!as_pipe)
		set_build_ids(stream);
	KS_TRY(ks_writer_open(fd, name, as_pipe, stream->header, &stream->writer, err));
	ks_begin_chunks_encode(&chunks, stream->header, ks_stream_chunk_id(stream), !as_pipe);
	return ks_writer_put(stream->writer, chunks.items, chunks.len, err);
}

void ks_stream_observe(struct ks_stream *stream, struct ks_observer observer)
{
	KS_VEC_PUSH(&stream->observers, observer);
}

struct ks_buf *ks_stream_records(struct ks_stream *stream)
{
	return &stream->records;
}

/* perf looks for what describes the recording among the plain records at its start. */
static int write_records(struct ks_stream *stream, struct ks_span records, struct ks_error *err)
{
	if (stream->deflater && stream->past_first_round) {
		stream->packed.len = 0;
		ks_deflater_put(stream->deflater, records, &stream->packed);
		records = (struct ks_span){ stream->packed.items, stream->packed.len };
	}
	stream->past_first_round = true;
	return ks_writer_put(stream->writer, records.data, records.len, err);
}

/* The new names go before the round's end, so that a reader has them when it needs them. */
static int write_round(struct ks_stream *stream, size_t size, struct ks_error *err)
{
	KS_SCOPED(ks_buf) tail = { 0 };

	ks_symbol_keeper_flush(stream->keeper, ks_stream_chunk_id(stream), &tail);
	if (!size && !tail.len)
		return 0;
	ks_encode_mark(&tail, KS_RECORD_FINISHED_ROUND);
	KS_TRY(write_records(stream, (struct ks_span){ stream->feed.items, size }, err));
	KS_TRY(ks_writer_put(stream->writer, tail.items, tail.len, err));
	return ks_writer_flush(stream->writer, err);
}

/* Else one burst of events would set the memory that is used for good. */
static void shrink_buffers(struct ks_stream *stream)
{
	if (KS_MAX(stream->feed.cap, stream->records.cap) >
	    4 * stream->largest_round + SPARE_BYTES) {
		ks_buf_shrink(&stream->feed);
		ks_buf_shrink(&stream->records);
	}
	/* Each time, since a block that the burst filled may have been in use at the last. */
	ks_recording_trim(stream->session->recording);
	stream->largest_round = 0;
}

static void sweep(struct ks_stream *stream)
{
	struct ks_machines *machines = stream->session->machines;
	struct ks_sweep sweep = ks_sweeper_begin(&stream->sweeper, machines);

	KS_VEC_FOR_EACH(observer, &stream->observers)
		if (observer->on_sweep)
			observer->on_sweep(observer->context, &sweep);
	/* A recording ends with the build-id of each. */
	if (stream->keeper)
		KS_VEC_FOR_EACH(dso, &machines->dsos)
			ks_sweep_keep_dso(&sweep, *dso);
	shrink_buffers(stream);
	ks_sweeper_finish(&stream->sweeper, &sweep);
}

int ks_stream_end_round(struct ks_stream *stream, struct ks_error *err)
{
	struct ks_buf spent = stream->feed;
	size_t size = stream->records.len;

	stream->feed = stream->records;
	stream->records = spent;
	stream->records.len = stream->fed = 0;
	/* Even an empty round moves time on, and so releases the round before it. */
	ks_encode_mark(&stream->feed, KS_RECORD_FINISHED_ROUND);
	run_session(stream);
	if (stream->writer)
		KS_TRY(write_round(stream, size, err));
	stream->largest_round = KS_MAX(stream->largest_round, size);
	if (ks_sweeper_is_due(&stream->sweeper))
		sweep(stream);
	return 0;
}

int ks_stream_finish(struct ks_stream *stream, struct ks_error *err)
{
	KS_SCOPED(ks_buf) data = { 0 };

	/* Two rounds release the last events, and a third writes what observers made of them. */
	for (int round = 0; round < 3; round++)
		KS_TRY(ks_stream_end_round(stream, err));
	if (!stream->writer)
		return 0;

	set_build_ids(stream);
	set_compression(stream);
	ks_buf_u64(&data, stream->first_sample_ns);
	ks_buf_u64(&data, stream->last_sample_ns);
	ks_feature_set_own(stream->header, KS_FEATURE_SAMPLE_TIME, &data);
	ks_encode_end(&data, ks_chunk_begin(&data, KS_CHUNK_END, ks_stream_chunk_id(stream), 0),
		      NULL);
	KS_TRY(ks_writer_put(stream->writer, data.items, data.len, err));
	return ks_writer_finish(stream->writer, err);
}

struct ks_session *ks_stream_session(const struct ks_stream *stream)
{
	return stream->session;
}

struct ks_symbol_keeper *ks_stream_symbol_keeper(const struct ks_stream *stream)
{
	return stream->keeper;
}

uint64_t ks_stream_size(const struct ks_stream *stream)
{
	return stream->writer ? ks_writer_size(stream->writer) : 0;
}
