#include "perfdata/read/scanner.h"

#include "perfdata/read/inflate.h"

/* Reads are small enough that the records are still in this core's cache when they are indexed. */
#define READ_BYTES KS_INFLATE_MIN_ROOM

struct stream {
	struct ks_source source;
	uint64_t expected_end;
	struct ks_inflate *inflate; /* from the first COMPRESSED record on */
	struct ks_buf partial; /* the start of the record that the last block had no room for */
	uint64_t payload_left, latest_ns;
	bool done;
};

/* The kernel hands out ids in sequence, so the low bits of one tell it from the others. */
#define ID_CACHE_SIZE 8192

/* What indexing needs to know of the samples that carry one id. */
struct id_cache_entry {
	uint64_t id;
	uint16_t attr;
	uint8_t time_at;  /* 0 if they are not to be ordered */
	uint8_t min_size; /* 0 in a free slot */
};

struct ks_scanner {
	bool swap, ordered;
	/*
	 * The scanner needs its own attrs, because the reader adds to its list on another thread.
	 */
	struct ks_attrs attrs;
	KS_VEC(struct stream *) streams;
	struct ks_error damage;
	struct id_cache_entry id_cache[ID_CACHE_SIZE];
	bool id_cache_is_stale; /* an event has been added since the cache was filled */
};

/* The block being filled. Bytes up to @pos are indexed; those up to block->len are read. */
struct scan {
	struct ks_scanner *scanner;
	struct stream *stream;
	struct ks_block *block;
	size_t pos;
	uint64_t last_ns;
	bool round_ended;
};

struct ks_scanner *ks_scanner_new(const struct ks_header *header, bool ordered)
{
	struct ks_scanner *scanner = KS_NEW(struct ks_scanner);

	scanner->swap = header->swap;
	scanner->ordered = ordered;
	KS_VEC_FOR_EACH(attr, &header->attrs.list) {
		struct ks_attr *copy = ks_attrs_add(&scanner->attrs, &(*attr)->perf, NULL, false);

		KS_VEC_FOR_EACH(id, &(*attr)->ids)
			ks_attrs_add_id(&scanner->attrs, copy, *id);
	}
	return scanner;
}

void ks_scanner_free(struct ks_scanner *scanner)
{
	if (!scanner)
		return;
	KS_VEC_FOR_EACH(stream, &scanner->streams) {
		ks_inflate_free((*stream)->inflate);
		ks_buf_fini(&(*stream)->partial);
		free(*stream);
	}
	free(scanner->streams.items);
	ks_attrs_fini(&scanner->attrs);
	free(scanner);
}

void ks_scanner_add_source(struct ks_scanner *scanner, const struct ks_source *source,
			   uint64_t expected_end)
{
	struct stream *stream = KS_NEW(struct stream);

	stream->source = *source;
	stream->expected_end = expected_end;
	KS_VEC_PUSH(&scanner->streams, stream);
}

const struct ks_error *ks_scanner_damage(const struct ks_scanner *scanner)
{
	return &scanner->damage;
}

static void end_run(struct scan *scan, bool ends_round)
{
	struct ks_block *block = scan->block;
	uint32_t start = block->runs.len ? block->runs.items[block->runs.len - 1].end : 0;

	if (block->entry_count > start)
		KS_VEC_PUSH(&block->runs,
			    (struct ks_run){ block->entry_count, ends_round, scan->last_ns });
	block->max_time_ns = KS_MAX(block->max_time_ns, scan->last_ns);
	scan->last_ns = 0;
}

static void add_entry(struct scan *scan, uint64_t time_ns, uint16_t attr, size_t size)
{
	struct ks_block *block = scan->block;

	if (!scan->scanner->ordered || time_ns == UINT64_MAX)
		time_ns = 0;
	if (time_ns < scan->last_ns)
		end_run(scan, false);
	block->entries[block->entry_count++] =
		(struct ks_entry){ time_ns, (uint32_t)scan->pos, attr, (uint16_t)size };
	scan->last_ns = time_ns;
	scan->pos += size;
}

static KS_NOINLINE bool cache_id(const struct ks_scanner *scanner, struct id_cache_entry *cached,
				 uint64_t id, struct ks_span record)
{
	const struct ks_attr *attr =
		ks_attrs_of_record(&scanner->attrs, true, record.data, record.len, false);

	if (!attr)
		return false;
	*cached = (struct id_cache_entry){
		.id = id,
		.attr = (uint16_t)attr->index,
		.time_at = scanner->ordered && attr->perf.sample_id_all ? attr->sample.time : 0,
		.min_size = attr->sample.size,
	};
	return true;
}

/* The hot loop: indexes samples for as long as they are whole, well formed and in order. */
static void index_samples(struct scan *scan)
{
	struct ks_scanner *scanner = scan->scanner;
	struct ks_block *block = scan->block;
	const uint8_t *data = block->data;
	struct ks_entry *entry = block->entries + block->entry_count;
	uint64_t last_ns = scan->last_ns;
	size_t pos = scan->pos, len = block->len;
	size_t id_at = scanner->attrs.list.len > 1 ? scanner->attrs.list.items[0]->sample.id : 0;

	if (scanner->id_cache_is_stale && len - pos >= 4 &&
	    ks_load_u32(data + pos, false) == PERF_RECORD_SAMPLE) {
		memset(scanner->id_cache, 0, sizeof(scanner->id_cache));
		scanner->id_cache_is_stale = false;
	}
	while (len - pos >= id_at + 8 && ks_load_u32(data + pos, false) == PERF_RECORD_SAMPLE) {
		uint16_t size = ks_load_u16(data + pos + 6, false);
		uint64_t id = id_at ? ks_load_u64(data + pos + id_at, false) : 0;
		struct id_cache_entry *cached = &scanner->id_cache[id % ID_CACHE_SIZE];

		/*
		 * A record's place depends on the size of the one before, so a miss stalls the
		 * loop.
		 */
		__builtin_prefetch(data + pos + 1024);
		__builtin_prefetch(data + pos + 1088);
		if (KS_UNLIKELY(size > len - pos))
			break;
		if (KS_UNLIKELY(cached->id != id || !cached->min_size) &&
		    !cache_id(scanner, cached, id, (struct ks_span){ data + pos, size }))
			break;
		if (KS_UNLIKELY(size < cached->min_size))
			break;

		uint64_t time_ns =
			cached->time_at ? ks_load_u64(data + pos + cached->time_at, false) : 0;

		if (KS_UNLIKELY(time_ns < last_ns || time_ns == UINT64_MAX))
			break;
		*entry++ = (struct ks_entry){ time_ns, (uint32_t)pos, cached->attr, size };
		last_ns = time_ns;
		pos += size;
	}
	block->has_sample |= pos != scan->pos;
	block->entry_count = (uint32_t)(entry - block->entries);
	scan->last_ns = last_ns;
	scan->pos = pos;
}

static void index_kernel_record(struct scan *scan, uint32_t type, struct ks_span record)
{
	const struct ks_scanner *scanner = scan->scanner;
	bool is_sample = type == PERF_RECORD_SAMPLE;
	const struct ks_attr *attr = ks_attrs_of_record(&scanner->attrs, is_sample, record.data,
							record.len, scanner->swap);
	size_t at = 0;

	/* Without sample_id_all only samples have a time, and the file's order is the only one. */
	if (attr && attr->perf.sample_id_all) {
		if (is_sample && record.len >= attr->sample.size)
			at = attr->sample.time;
		else if (!is_sample && attr->trailer.time &&
			 record.len - KS_RECORD_HEADER_BYTES >= attr->trailer.size)
			at = record.len - attr->trailer.time;
	}
	scan->block->has_sample |= is_sample;
	add_entry(scan, at ? ks_load_u64(record.data + at, scanner->swap) : 0,
		  attr ? (uint16_t)attr->index : KS_ENTRY_NO_ATTR, record.len);
}

static int index_tool_record(struct scan *scan, uint32_t type, struct ks_span record,
			     struct ks_error *err)
{
	struct ks_scanner *scanner = scan->scanner;
	struct ks_block *block = scan->block;
	uint64_t time_ns = 0;

	if (type == KS_RECORD_ATTR) {
		KS_TRY(ks_attrs_add_record(&scanner->attrs,
					   ks_cursor_over(record.data + KS_RECORD_HEADER_BYTES,
							  record.len - KS_RECORD_HEADER_BYTES,
							  scanner->swap),
					   err));
		scanner->id_cache_is_stale = true;
	}
	if (type == KS_RECORD_EVENT_UPDATE)
		ks_chunk_of_record(record, scanner->swap, &time_ns);
	if (type == KS_RECORD_FINISHED_ROUND)
		time_ns = scan->last_ns; /* so that it needs no run of its own */
	else
		KS_VEC_PUSH(&block->descriptions, block->entry_count);
	scan->stream->payload_left = ks_record_payload_size(type, record, scanner->swap);
	add_entry(scan, time_ns, KS_ENTRY_NO_ATTR, record.len);
	if (type == KS_RECORD_FINISHED_ROUND) {
		end_run(scan, true);
		scan->round_ended = true;
	}
	return 0;
}

static void index_payload(struct scan *scan)
{
	size_t size = KS_MIN(KS_MIN(scan->block->len - scan->pos, scan->stream->payload_left),
			     KS_MAX_RECORD_BYTES);

	KS_VEC_PUSH(&scan->block->descriptions, scan->block->entry_count);
	scan->stream->payload_left -= size;
	add_entry(scan, 0, KS_ENTRY_PAYLOAD, size);
}

static int start_inflating(struct scan *scan, struct ks_error *err)
{
	struct ks_block *block = scan->block;
	struct ks_span unread = { block->data + scan->pos, block->len - scan->pos };

	if (scan->stream->inflate)
		return ks_fail(err, -EBADMSG, "a compressed record holds another");
	scan->stream->inflate = ks_inflate_new(&scan->stream->source, unread, scan->scanner->swap);
	block->len = scan->pos;
	block->inflated = true;
	return 0;
}

/* Indexes every whole record that has been read. */
static int index_records(struct scan *scan, struct ks_error *err)
{
	struct ks_block *block = scan->block;
	bool swap = scan->scanner->swap;

	while (scan->pos < block->len) {
		if (scan->stream->payload_left) {
			index_payload(scan);
			continue;
		}
		if (!swap)
			index_samples(scan);
		if (block->len - scan->pos < KS_RECORD_HEADER_BYTES)
			break;

		struct ks_span record = { block->data + scan->pos, 0 };
		uint32_t type = ks_load_u32(record.data, swap);

		record.len = ks_load_u16(record.data + 6, swap);
		if (record.len < KS_RECORD_HEADER_BYTES || !type || type > UINT16_MAX)
			return ks_fail(err, -EBADMSG, "no record begins here (type %u, %zu bytes)",
				       type, record.len);
		if (ks_record_is_compressed(type))
			KS_TRY(start_inflating(scan, err));
		else if (record.len > block->len - scan->pos)
			break;
		else if (type < KS_RECORD_ATTR)
			index_kernel_record(scan, type, record);
		else
			KS_TRY(index_tool_record(scan, type, record, err));
	}
	return 0;
}

/* Returns 1, 0 at the end of the stream, or an error. */
static int read_more(struct scan *scan, struct ks_error *err)
{
	struct ks_block *block = scan->block;
	struct stream *stream = scan->stream;

	if (stream->inflate) {
		size_t len = block->len - scan->pos;
		int ret = ks_inflate_fill(stream->inflate, block->data + scan->pos, &len,
					  READ_BYTES, err);

		block->len = scan->pos + len;
		return ret;
	}

	ssize_t got = ks_source_read(&stream->source, block->data + block->len, READ_BYTES);

	if (got < 0)
		return ks_fail(err, (int)got, "cannot read further: %s", strerror((int)-got));
	block->len += (size_t)got;
	return got > 0;
}

static int check_clean_end(const struct scan *scan, struct ks_error *err)
{
	const struct stream *stream = scan->stream;

	if (scan->pos < scan->block->len || stream->payload_left)
		return ks_fail(err, -EBADMSG, "it ends in the middle of a record");
	if (stream->expected_end != KS_SOURCE_UNBOUNDED &&
	    stream->source.offset < stream->expected_end)
		return ks_fail(err, -EBADMSG, "it shrank while it was being read");
	return 0;
}

static bool has_room(const struct ks_block *block)
{
	/* Pieces of payload can be of any size, so entries are counted as well. */
	return block->len + READ_BYTES <= KS_BLOCK_BYTES &&
	       block->entry_count + READ_BYTES / 4 <= KS_BLOCK_BYTES / 8;
}

/* Returns 1 if the stream goes on, 0 at its clean end, or an error. */
static int scan_block(struct scan *scan, struct ks_error *err)
{
	while (has_room(scan->block)) {
		int ret = read_more(scan, err);

		KS_TRY(ret);
		if (!ret)
			return check_clean_end(scan, err);
		KS_TRY(index_records(scan, err));
		/* Do not keep a finished round waiting for a slow pipe. */
		if (scan->round_ended && !scan->stream->source.seekable)
			break;
	}
	return 1;
}

static int fill_from(struct ks_scanner *scanner, struct stream *stream, struct ks_block *block)
{
	struct scan scan = { .scanner = scanner, .stream = stream, .block = block };
	struct ks_error err;

	block->len = stream->partial.len;
	block->entry_count = 0;
	block->runs.len = block->descriptions.len = 0;
	block->has_sample = false;
	block->max_time_ns = 0;
	block->inflated = stream->inflate;
	block->offset = stream->inflate ? ks_inflate_offset(stream->inflate)
					: stream->source.offset - block->len;
	if (block->len)
		memcpy(block->data, stream->partial.items, block->len);

	int ret = scan_block(&scan, &err);

	end_run(&scan, false);
	stream->partial.len = 0;
	ks_buf_put(&stream->partial, block->data + scan.pos, block->len - scan.pos);
	block->len = scan.pos;
	stream->latest_ns = KS_MAX(stream->latest_ns, block->max_time_ns);
	if (ret == -EAGAIN && stream->source.read)
		return ret;
	stream->done = ret <= 0;
	if (ret < 0 && !scanner->damage.code) {
		scanner->damage = err;
		scanner->damage.offset = stream->inflate ? ks_inflate_offset(stream->inflate)
							 : block->offset + scan.pos;
	}
	return 0;
}

/* The first stream describes the file and is read first; then the one furthest behind in time. */
static struct stream *choose_stream(const struct ks_scanner *scanner)
{
	struct stream *chosen = NULL;

	KS_VEC_FOR_EACH(item, &scanner->streams) {
		if ((*item)->done)
			continue;
		if (item == scanner->streams.items)
			return *item;
		if (!chosen || (*item)->latest_ns < chosen->latest_ns)
			chosen = *item;
	}
	return chosen;
}

static uint64_t bytes_read(const struct ks_scanner *scanner)
{
	uint64_t sum = 0;

	KS_VEC_FOR_EACH(stream, &scanner->streams)
		sum += (*stream)->source.offset;
	return sum;
}

int ks_scanner_fill(struct ks_scanner *scanner, struct ks_block *block)
{
	for (struct stream *stream; (stream = choose_stream(scanner));) {
		int ret = fill_from(scanner, stream, block);

		if (block->entry_count) {
			block->bytes_read = bytes_read(scanner);
			return 1;
		}
		KS_TRY(ret);
	}
	return 0;
}
