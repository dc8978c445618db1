#include "perfdata/write/writer.h"

#include "base/file.h"

#define FLUSH_BYTES ((size_t)256 << 10)
/* Keeps an ATTR record within 64 KiB, whatever the size of its attr. */
#define MAX_ATTR_RECORD_BYTES 65528

struct ks_writer {
	int fd;
	char *name;
	bool as_pipe;
	const struct ks_header *header;
	struct ks_buf pending;
	uint64_t flushed;
	uint64_t attrs_offset, attr_entry_size, data_offset;
	size_t attr_count;
};

static void put_attr_record(struct ks_buf *out, const struct ks_attr *attr)
{
	size_t start = ks_encode_begin(out, KS_RECORD_ATTR, 0);
	size_t size = KS_MIN(attr->raw.len, 4096) / 8 * 8;

	ks_buf_put(out, attr->raw.data, size);
	/* A file may keep an attr in a larger slot; here its own size says where the ids begin. */
	ks_store_u32(out->items + start + KS_RECORD_HEADER_BYTES + 4, (uint32_t)size, out->swap);
	for (size_t i = 0; i < attr->ids.len && out->len - start < MAX_ATTR_RECORD_BYTES; i++)
		ks_buf_u64(out, attr->ids.items[i]);
	ks_encode_end(out, start, NULL);
}

static void put_feature_record(struct ks_buf *out, uint64_t feature, struct ks_span data)
{
	size_t start = ks_encode_begin(out, KS_RECORD_FEATURE, 0);

	ks_buf_u64(out, feature);
	ks_buf_put(out, data.data, data.len);
	/*
	 * The record is not padded: perf tells the versions of some features apart by their size.
	 */
	ks_store_u16(out->items + start + 6, (uint16_t)(out->len - start), out->swap);
}

static void put_tracing_data_record(struct ks_buf *out, struct ks_span data)
{
	size_t start = ks_encode_begin(out, KS_RECORD_TRACING_DATA, 0);

	ks_buf_u32(out, (uint32_t)KS_ALIGN_UP(data.len, 8));
	ks_encode_end(out, start, NULL);
	ks_buf_put(out, data.data, data.len);
	ks_buf_pad(out, start, 8);
}

void ks_pipe_header_encode(struct ks_buf *out, const struct ks_header *header)
{
	ks_buf_u64(out, KS_FILE_MAGIC);
	ks_buf_u64(out, KS_PIPE_HEADER_BYTES);
	/* When a pipe is copied to a pipe, its own records describe it, and @header is empty. */
	if (!header->attrs.list.len)
		return;
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		put_attr_record(out, *attr);

	for (uint64_t feature = KS_FEATURE_HOSTNAME; feature < KS_MAX_FEATURES; feature++) {
		struct ks_span data = header->features[feature];

		if (data.data && data.len <= KS_MAX_CHUNK_BYTES)
			put_feature_record(out, feature, data);
	}
	/*
	 * No empty feature ends the list: each perf has its own number for it and rejects others.
	 */
	if (header->features[KS_FEATURE_TRACING_DATA].data)
		put_tracing_data_record(out, header->features[KS_FEATURE_TRACING_DATA]);
	KS_VEC_FOR_EACH(file, &header->file_ids)
		ks_encode_file_id(out, file);
}

static void put_section(struct ks_buf *out, uint64_t offset, uint64_t size)
{
	ks_buf_u64(out, offset);
	ks_buf_u64(out, size);
}

/* A @data_size of 0 marks the file as unfinished, and it then claims no features. */
static void put_file_header(struct ks_buf *out, const struct ks_writer *writer, uint64_t data_size)
{
	ks_buf_u64(out, KS_FILE_MAGIC);
	ks_buf_u64(out, KS_FILE_HEADER_BYTES);
	ks_buf_u64(out, writer->attr_entry_size);
	put_section(out, writer->attrs_offset, writer->attr_entry_size * writer->attr_count);
	put_section(out, writer->data_offset, data_size);
	put_section(out, 0, 0);
	for (size_t first = 0; first < KS_MAX_FEATURES; first += 64) {
		uint64_t word = 0;

		for (size_t bit = 0; data_size && bit < 64; bit++)
			word |= (uint64_t)(writer->header->features[first + bit].data != NULL)
				<< bit;
		ks_buf_u64(out, word);
	}
}

static void put_file_start(struct ks_writer *writer)
{
	const struct ks_attrs *attrs = &writer->header->attrs;
	struct ks_buf *out = &writer->pending;
	uint64_t ids_offset = KS_FILE_HEADER_BYTES;
	size_t attr_size = 0;

	writer->attrs_offset = ids_offset;
	KS_VEC_FOR_EACH(attr, &attrs->list) {
		attr_size = KS_MAX(attr_size, (*attr)->raw.len);
		writer->attrs_offset += 8 * (*attr)->ids.len;
	}
	writer->attr_count = attrs->list.len;
	writer->attr_entry_size = attr_size + KS_SECTION_BYTES;
	writer->data_offset = writer->attrs_offset + writer->attr_entry_size * writer->attr_count;

	put_file_header(out, writer, 0);
	KS_VEC_FOR_EACH(attr, &attrs->list)
		KS_VEC_FOR_EACH(id, &(*attr)->ids)
			ks_buf_u64(out, *id);
	KS_VEC_FOR_EACH(attr, &attrs->list) {
		memcpy(ks_buf_zeroes(out, attr_size), (*attr)->raw.data, (*attr)->raw.len);
		put_section(out, ids_offset, 8 * (*attr)->ids.len);
		ids_offset += 8 * (*attr)->ids.len;
	}
}

int ks_writer_open(int fd, const char *name, bool as_pipe, const struct ks_header *header,
		   struct ks_writer **out, struct ks_error *err)
{
	KS_AUTO(ks_writer) writer = KS_NEW(struct ks_writer);

	writer->fd = fd;
	writer->name = ks_strdup(name);
	writer->as_pipe = as_pipe;
	writer->header = header;
	writer->pending.swap = header->swap;
	if (as_pipe)
		ks_pipe_header_encode(&writer->pending, header);
	else
		put_file_start(writer);
	KS_TRY(ks_writer_flush(writer, err));
	*out = KS_TAKE(writer);
	return 0;
}

void ks_writer_free(struct ks_writer *writer)
{
	if (!writer)
		return;
	ks_buf_fini(&writer->pending);
	free(writer->name);
	free(writer);
}

static int write_failed(const struct ks_writer *writer, int code, struct ks_error *err)
{
	return ks_fail(err, code, "cannot write %s: %s; %s", writer->name, strerror(-code),
		       code == -EPIPE ? "its reader has gone"
				      : "make room, or choose another with -o");
}

static int write_out(struct ks_writer *writer, const void *data, size_t size, struct ks_error *err)
{
	int ret = ks_write_all(writer->fd, data, size);

	writer->flushed += size;
	return ret ? write_failed(writer, ret, err) : 0;
}

int ks_writer_flush(struct ks_writer *writer, struct ks_error *err)
{
	size_t size = writer->pending.len;

	writer->pending.len = 0;
	return write_out(writer, writer->pending.items, size, err);
}

int ks_writer_put(struct ks_writer *writer, const void *data, size_t size, struct ks_error *err)
{
	if (writer->pending.len + size > FLUSH_BYTES)
		KS_TRY(ks_writer_flush(writer, err));
	if (size > FLUSH_BYTES)
		return write_out(writer, data, size, err);
	ks_buf_put(&writer->pending, data, size);
	return 0;
}

uint64_t ks_writer_size(const struct ks_writer *writer)
{
	return writer->flushed + writer->pending.len;
}

static void put_features(struct ks_writer *writer)
{
	const struct ks_span *features = writer->header->features;
	uint64_t offset = ks_writer_size(writer);

	for (size_t i = 0; i < KS_MAX_FEATURES; i++)
		offset += features[i].data ? KS_SECTION_BYTES : 0;
	for (size_t i = 0; i < KS_MAX_FEATURES; i++) {
		if (features[i].data)
			put_section(&writer->pending, offset, features[i].len);
		offset += features[i].len;
	}
	for (size_t i = 0; i < KS_MAX_FEATURES; i++)
		ks_buf_put(&writer->pending, features[i].data, features[i].len);
}

int ks_writer_finish(struct ks_writer *writer, struct ks_error *err)
{
	if (writer->as_pipe)
		return ks_writer_flush(writer, err);

	/* With no record at all, the file would look unfinished. */
	if (ks_writer_size(writer) == writer->data_offset)
		ks_encode_mark(&writer->pending, KS_RECORD_FINISHED_ROUND);

	uint64_t data_size = ks_writer_size(writer) - writer->data_offset;
	KS_SCOPED(ks_buf) head = { .swap = writer->header->swap };

	put_features(writer);
	KS_TRY(ks_writer_flush(writer, err));
	put_file_header(&head, writer, data_size);
	if (pwrite(writer->fd, head.items, head.len, 0) != (ssize_t)head.len)
		return write_failed(writer, ks_errno(), err);
	return 0;
}
