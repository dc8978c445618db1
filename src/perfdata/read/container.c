#include "perfdata/read/container.h"

#include <inttypes.h>

#include "base/decompress.h"
#include "perfdata/read/magic.h"
#include "perfdata/read/spool.h"

#define NOT_A_RECORDING "; give -i a file made by `kvmscope record` or `perf record`"

struct section {
	uint64_t offset, size;
};

static struct section get_section(struct ks_cursor *cur)
{
	struct section section = { .offset = ks_cursor_u64(cur) };

	section.size = ks_cursor_u64(cur);
	return section;
}

/* Reads a section into @out, replacing its content. @what names the section in messages. */
static int read_section(struct ks_source file, struct section section, const char *what,
			struct ks_buf *out, struct ks_error *err)
{
	out->len = 0;
	if (!section.size)
		return 0;
	if (section.offset > file.end || section.size > file.end - section.offset)
		return ks_fail_at(err, -EBADMSG, file.end, "the file ends before %s", what);
	if (section.size > KS_MAX_FEATURE_BYTES)
		return ks_fail_at(err, -E2BIG, section.offset, "%s would take over %zu MiB", what,
				  KS_MAX_FEATURE_BYTES >> 20);

	file.offset = section.offset;

	ssize_t got = ks_source_read_all(&file, ks_buf_zeroes(out, section.size), section.size);

	if (got != (ssize_t)section.size)
		return ks_fail_at(err, got < 0 ? (int)got : -EBADMSG, section.offset,
				  "cannot read %s: %s", what,
				  got < 0 ? strerror((int)-got) : "the file has shrunk");
	return 0;
}

static int read_attrs(const struct ks_source *file, struct section section, uint64_t entry_size,
		      struct ks_header *header, struct ks_error *err)
{
	KS_SCOPED(ks_buf) table = { 0 };
	KS_SCOPED(ks_buf) ids = { 0 };
	uint64_t id_bytes = 0;

	if (entry_size < PERF_ATTR_SIZE_VER0 + KS_SECTION_BYTES || section.size < entry_size)
		return ks_fail(err, -EBADMSG, "the header lists no events");
	KS_TRY(read_section(*file, section, "the list of events", &table, err));

	struct ks_cursor cur = ks_cursor_over(table.items, table.len, header->swap);

	while (ks_cursor_left(&cur) >= entry_size) {
		struct ks_cursor raw = ks_cursor_part(&cur, entry_size - KS_SECTION_BYTES);

		KS_TRY(read_section(*file, get_section(&cur), "an event's ids", &ids, err));
		/* Sections that overlap could make a small file take any time and memory. */
		id_bytes += ids.len;
		if (id_bytes > file->end)
			return ks_fail(err, -EBADMSG, "the events' ids overlap");
		KS_TRY(ks_attrs_add_raw(&header->attrs, raw,
					ks_cursor_over(ids.items, ids.len, header->swap), err));
	}
	return 0;
}

/* The bitmap is an array of the writer's longs. Only the place of HOSTNAME shows their size. */
static void get_feature_bits(struct ks_cursor *cur, bool present[KS_MAX_FEATURES])
{
	struct ks_cursor peek = *cur;
	bool big_endian = cur->swap != KS_HOST_IS_BIG_ENDIAN;
	size_t word_bits = big_endian && ks_cursor_u32(&peek) >> KS_FEATURE_HOSTNAME & 1 ? 32 : 64;

	for (size_t first = 0; first < KS_MAX_FEATURES; first += word_bits) {
		uint64_t word = ks_cursor_uint(cur, word_bits / 8);

		for (size_t bit = 0; bit < word_bits; bit++)
			present[first + bit] = word >> bit & 1;
	}
}

/* Reads every feature that can be read. The first failure goes to @damage. */
static void read_features(const struct ks_source *file, uint64_t table_offset,
			  const bool present[KS_MAX_FEATURES], struct ks_header *header,
			  struct ks_error *damage)
{
	KS_SCOPED(ks_buf) bytes = { 0 };
	struct section entry = { table_offset, KS_SECTION_BYTES };
	uint64_t total = 0;

	for (uint64_t feature = 0; feature < KS_MAX_FEATURES && total <= file->end; feature++) {
		struct ks_error *err = damage->code ? NULL : damage;

		if (!present[feature])
			continue;
		if (read_section(*file, entry, "the list of header features", &bytes, err))
			return;
		entry.offset += KS_SECTION_BYTES;

		struct ks_cursor cur = ks_cursor_over(bytes.items, bytes.len, header->swap);
		struct section section = get_section(&cur);

		if (read_section(*file, section, "a header feature", &bytes, err))
			continue;
		total += bytes.len;
		if (ks_header_set_feature(header, feature,
					  (struct ks_span){ bytes.items, bytes.len }, err) &&
		    err)
			err->offset = section.offset;
	}
}

/*
 * A finished file without records also has a data size of 0. It can be told by the feature table at
 * @offset, whose first entry points just past the table.
 */
static bool features_begin_at(const struct ks_source *file, uint64_t offset,
			      const bool present[KS_MAX_FEATURES], bool swap)
{
	KS_SCOPED(ks_buf) entry = { 0 };
	uint64_t end = offset;

	for (size_t feature = 0; feature < KS_MAX_FEATURES; feature++)
		end += present[feature] ? KS_SECTION_BYTES : 0;
	return !read_section(*file, (struct section){ offset, KS_SECTION_BYTES }, "", &entry,
			     NULL) &&
	       ks_load_u64(entry.items, swap) == end;
}

static int read_file_header(struct ks_container *container, struct ks_source *file,
			    uint64_t header_size, struct ks_header *header, struct ks_error *err)
{
	KS_SCOPED(ks_buf) bytes = { 0 };
	struct section head = { 0, KS_MIN(header_size, KS_FILE_HEADER_BYTES) };

	KS_TRY(read_section(*file, head, "the end of its header", &bytes, err));

	struct ks_cursor cur = ks_cursor_over(bytes.items, bytes.len, header->swap);

	ks_cursor_bytes(&cur, KS_PIPE_HEADER_BYTES);

	uint64_t attr_entry_size = ks_cursor_u64(&cur);
	struct section attrs = get_section(&cur);
	struct section data = get_section(&cur);
	bool present[KS_MAX_FEATURES];

	get_section(&cur); /* event types, long unused */
	KS_TRY(ks_cursor_check(&cur, "the header", err));
	get_feature_bits(&cur, present);
	KS_TRY(read_attrs(file, attrs, attr_entry_size, header, err));
	if (data.offset < head.size || data.offset > file->end)
		return ks_fail(err, -EBADMSG, "the header places the events outside the file");

	/* The size is written last, so 0 marks a recorder that never finished. */
	if (!data.size && !features_begin_at(file, data.offset, present, header->swap)) {
		ks_error_set(
			&container->damage, -EBADMSG, KS_NO_OFFSET,
			"the recorder did not finish it: it was killed, ran out of space, or is "
			"still running");
	} else if (data.size > file->end - data.offset) {
		ks_error_set(&container->damage, -EBADMSG, file->end,
			     "it is cut short: %" PRIu64 " of %" PRIu64
			     " bytes of events are there",
			     file->end - data.offset, data.size);
	} else {
		container->data_end = data.offset + data.size;
		read_features(file, container->data_end, present, header, &container->damage);
		file->end = container->data_end;
	}
	file->offset = data.offset;
	return 0;
}

/* @start holds the first @len bytes of @source, and has room for KS_TELLING_BYTES. */
static int refuse(struct ks_source *source, uint8_t *start, size_t len, struct ks_error *err)
{
	if (!len)
		return ks_fail(err, -EBADMSG, "it is empty" NOT_A_RECORDING);
	if (ks_is_bzip2((struct ks_span){ start, len }))
		return ks_fail(err, -EBADMSG,
			       "it is packed with bzip2. If it is a recording, pipe `bzip2 -dc` to "
			       "-i -; if it is from `perf archive`, unpack it with `tar xf` into a "
			       "folder, and give that to --buildid-dir");

	ssize_t more = ks_source_read_all(source, start + len, KS_TELLING_BYTES - len);

	if (more > 0 && ks_is_tar((struct ks_span){ start, len + (size_t)more }))
		return ks_fail(err, -EBADMSG,
			       "it is a tar archive; unpack it with `tar xf`, and name the "
			       "recording or its folder");
	return ks_fail(err, -EBADMSG, "not a perf.data file" NOT_A_RECORDING);
}

/* Reads the first bytes of the recording, which is unpacked if need be, and returns their number.
 */
static int read_start(struct ks_container *container, struct ks_source *source, uint8_t *start,
		      struct ks_error *fault, struct ks_error *err)
{
	ssize_t got = ks_source_read_all(source, start, KS_PIPE_HEADER_BYTES);

	if (got > 0 && ks_compression_name((struct ks_span){ start, (size_t)got })) {
		KS_TRY(ks_spool(source, (struct ks_span){ start, (size_t)got },
				&container->spool_fd, fault, err));
		got = ks_source_read_all(source, start, KS_PIPE_HEADER_BYTES);
	}
	if (got < 0)
		return ks_fail(err, (int)got, "cannot be read: %s", strerror((int)-got));
	return (int)got;
}

static int read_any_form(struct ks_container *container, struct ks_source *source,
			 struct ks_header *header, struct ks_error *fault, struct ks_error *err)
{
	uint8_t bytes[KS_TELLING_BYTES];
	int got = read_start(container, source, bytes, fault, err);

	KS_TRY(got);

	struct ks_span start = { bytes, (size_t)got };

	if (!ks_read_magic(start, &header->swap))
		return refuse(source, bytes, start.len, err);

	uint64_t header_size = ks_load_u64(bytes + 8, header->swap);

	container->is_pipe = header_size == KS_PIPE_HEADER_BYTES;
	if (container->is_pipe)
		return 0;
	/* The file form has its features at the end. */
	if (!source->seekable)
		KS_TRY(ks_spool(source, start, &container->spool_fd, fault, err));
	if (read_file_header(container, source, header_size, header, err))
		return ks_fail_at(err, err->code, err->offset,
				  "%s, so nothing in it can be read; copy or record it again",
				  err->msg);
	return 0;
}

int ks_container_read(struct ks_container *container, struct ks_source *source,
		      struct ks_header *header, struct ks_error *err)
{
	struct ks_error fault = { 0 };

	*container = (struct ks_container){ .data_end = KS_SOURCE_UNBOUNDED, .spool_fd = -1 };

	int ret = read_any_form(container, source, header, &fault, err);

	/* A fault in the compressed data is the cause of whatever else is wrong. */
	if (fault.code && ret)
		return ks_fail(err, fault.code, "%s", fault.msg);
	if (fault.code)
		container->damage = fault;
	return ret;
}
