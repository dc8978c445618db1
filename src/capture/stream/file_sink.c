#include "capture/stream/file_sink.h"

#include <unistd.h>

#include "capture/events/host_features.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/write/deflate.h"
#include "perfdata/write/writer.h"

struct file_sink {
	int fd;
	const char *name;
	bool as_pipe, has_preamble;
	struct ks_deflater *deflater; /* NULL without compression */
	struct ks_header *header;
	struct ks_writer *writer;
	struct ks_buf compressed;
	struct ks_buf trace_index; /* the offset and size of each AUXTRACE record */
};

static void set_compression(struct file_sink *sink)
{
	KS_SCOPED(ks_buf) data = { 0 };

	ks_feature_unset(sink->header, KS_FEATURE_COMPRESSED);
	if (!sink->deflater)
		return;
	ks_deflater_feature(sink->deflater, &data);
	ks_feature_set_own(sink->header, KS_FEATURE_COMPRESSED, &data);
}

static int file_open(void *context, struct ks_header *header, struct ks_error *err)
{
	struct file_sink *sink = context;
	KS_SCOPED(ks_buf) chunks = { 0 };

	if (isatty(sink->fd))
		return ks_fail(err, -ENOTTY,
			       "a recording is binary data, and is not written to a terminal; name "
			       "a file with -o");
	sink->header = header;
	set_compression(sink);
	ks_feature_unset(header, KS_FEATURE_AUXTRACE);
	/* The pipe form has no BUILD_ID feature. */
	if (sink->as_pipe)
		ks_feature_unset(header, KS_FEATURE_BUILD_ID);
	KS_TRY(ks_writer_open(sink->fd, sink->name, sink->as_pipe, header, &sink->writer, err));
	ks_begin_chunks_encode(&chunks, header, ks_sink_chunk_id(header), !sink->as_pipe);
	return ks_writer_put(sink->writer, chunks.items, chunks.len, err);
}

static int file_write_round(void *context, struct ks_span records, struct ks_span tail,
			    struct ks_error *err)
{
	struct file_sink *sink = context;

	/* perf looks for the preamble only among records that are not compressed. */
	if (sink->deflater && sink->has_preamble) {
		sink->compressed.len = 0;
		ks_deflater_put(sink->deflater, records, &sink->compressed);
		records = (struct ks_span){ sink->compressed.items, sink->compressed.len };
	}
	sink->has_preamble = true;
	KS_TRY(ks_writer_put(sink->writer, records.data, records.len, err));
	KS_TRY(ks_writer_put(sink->writer, tail.data, tail.len, err));
	return ks_writer_flush(sink->writer, err);
}

static int file_write_trace(void *context, const struct ks_span *parts, size_t count,
			    struct ks_error *err)
{
	struct file_sink *sink = context;

	if (!sink->as_pipe) {
		ks_buf_u64(&sink->trace_index, ks_writer_size(sink->writer));
		ks_buf_u64(&sink->trace_index, parts[0].len);
	}
	for (size_t i = 0; i < count; i++)
		KS_TRY(ks_writer_put(sink->writer, parts[i].data, parts[i].len, err));
	return ks_writer_flush(sink->writer, err);
}

static void set_trace_index(struct file_sink *sink)
{
	KS_SCOPED(ks_buf) data = { 0 };

	if (!sink->trace_index.len)
		return;
	ks_buf_u64(&data, sink->trace_index.len / (2 * sizeof(uint64_t)));
	ks_buf_put(&data, sink->trace_index.items, sink->trace_index.len);
	ks_feature_set_own(sink->header, KS_FEATURE_AUXTRACE, &data);
}

static int file_finish(void *context, struct ks_error *err)
{
	struct file_sink *sink = context;
	KS_SCOPED(ks_buf) end = { 0 };

	set_compression(sink);
	set_trace_index(sink);
	ks_encode_end(&end, ks_chunk_begin(&end, KS_CHUNK_END, ks_sink_chunk_id(sink->header), 0),
		      NULL);
	KS_TRY(ks_writer_put(sink->writer, end.items, end.len, err));
	return ks_writer_finish(sink->writer, err);
}

static uint64_t file_size(const void *context)
{
	const struct file_sink *sink = context;

	return sink->writer ? ks_writer_size(sink->writer) : 0;
}

static void file_free(void *context)
{
	struct file_sink *sink = context;

	ks_deflater_free(sink->deflater);
	ks_buf_fini(&sink->compressed);
	ks_buf_fini(&sink->trace_index);
	ks_writer_free(sink->writer);
	free(sink);
}

struct ks_sink ks_file_sink(int fd, const char *name, bool as_pipe, int compression_level)
{
	struct file_sink *sink = KS_NEW(struct file_sink);

	*sink = (struct file_sink){ .fd = fd, .name = name, .as_pipe = as_pipe };
	sink->deflater = compression_level ? ks_deflater_new(compression_level) : NULL;
	return (struct ks_sink){ sink,	    file_open, file_write_round, file_finish,
				 file_size, file_free, file_write_trace };
}
