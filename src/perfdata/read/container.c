#include "perfdata/read/container.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/decompress.h"
#include "base/file.h"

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

/* The file form has its features at the end, so piped input is first copied to a temporary file. */
static int spool(struct ks_container *container, struct ks_source *source, const uint8_t *start,
		 struct ks_error *err)
{
	const char *folder = getenv("TMPDIR") ?: "/tmp";
	int fd = container->spool_fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	int ret = fd < 0 ? ks_errno() : ks_write_all(fd, start, KS_PIPE_HEADER_BYTES);
	uint8_t piece[1 << 16];

	for (ssize_t got; !ret && (got = ks_source_read(source, piece, sizeof(piece)));)
		ret = got < 0 ? (int)got : ks_write_all(fd, piece, (size_t)got);
	if (ret)
		return ks_fail(err, ret, "cannot store the piped file in %s: %s; name it with -i",
			       folder, strerror(-ret));
	*source = (struct ks_source){ .fd = fd, .seekable = true, .end = source->offset };
	return 0;
}

static bool read_magic(const uint8_t *start, bool *swap)
{
	if (!memcmp(start, KS_OLD_FILE_MAGIC, 8)) {
		*swap = ks_load_u64(start + 8, false) > UINT32_MAX;
		return true;
	}
	*swap = ks_load_u64(start, true) == KS_FILE_MAGIC;
	return *swap || ks_load_u64(start, false) == KS_FILE_MAGIC;
}

int ks_container_read(struct ks_container *container, struct ks_source *source,
		      struct ks_header *header, struct ks_error *err)
{
	uint8_t start[KS_PIPE_HEADER_BYTES];
	ssize_t got = ks_source_read_all(source, start, sizeof(start));

	*container = (struct ks_container){ .data_end = KS_SOURCE_UNBOUNDED, .spool_fd = -1 };
	if (got < 0)
		return ks_fail(err, (int)got, "cannot be read: %s", strerror((int)-got));
	if (!got)
		return ks_fail(err, -EBADMSG, "it is empty" NOT_A_RECORDING);
	const char *packer = ks_compression_name((struct ks_span){ start, (size_t)got });

	if (packer)
		return ks_fail(err, -EBADMSG,
			       "it is packed with %s; unpack it, or pipe `%s -dc` to -i -", packer,
			       packer);
	if (got < (ssize_t)sizeof(start) || !read_magic(start, &header->swap))
		return ks_fail(err, -EBADMSG, "not a perf.data file" NOT_A_RECORDING);

	uint64_t header_size = ks_load_u64(start + 8, header->swap);

	container->is_pipe = header_size == KS_PIPE_HEADER_BYTES;
	if (container->is_pipe)
		return 0;
	if (!source->seekable)
		KS_TRY(spool(container, source, start, err));
	if (read_file_header(container, source, header_size, header, err))
		return ks_fail_at(err, err->code, err->offset,
				  "%s, so nothing in it can be read; copy or record it again",
				  err->msg);
	return 0;
}
