/*
 * All COMPRESSED records of a file are pieces of one zstd stream, which perf never closes. A
 * record inside may span pieces, with plain records such as FINISHED_ROUND between them.
 */
#include "perfdata/read/inflate.h"

#include <zstd.h>

#include "base/buf.h"
#include "perfdata/format/event.h"

#define READ_BYTES ((size_t)256 << 10)

struct ks_inflate {
	struct ks_source *source;
	bool swap;
	ZSTD_DStream *zstd;
	struct ks_buf outer; /* bytes of the file, used up to @pos */
	size_t pos;
	ZSTD_inBuffer piece;   /* in @outer */
	bool may_have_more;    /* zstd filled all the room it had */
	bool is_cut;	       /* the file ends inside @piece */
	struct ks_buf partial; /* an inner record, set aside while plain ones pass */
	uint64_t payload_left, produced;
};

struct ks_inflate *ks_inflate_new(struct ks_source *source, struct ks_span unread, bool swap)
{
	struct ks_inflate *inflate = KS_NEW(struct ks_inflate);

	inflate->source = source;
	inflate->swap = swap;
	inflate->zstd = ZSTD_createDStream();
	ks_buf_put(&inflate->outer, unread.data, unread.len);
	return inflate;
}

void ks_inflate_free(struct ks_inflate *inflate)
{
	if (!inflate)
		return;
	ZSTD_freeDStream(inflate->zstd);
	ks_buf_fini(&inflate->outer);
	ks_buf_fini(&inflate->partial);
	free(inflate);
}

uint64_t ks_inflate_offset(const struct ks_inflate *inflate)
{
	return inflate->source->offset - (inflate->outer.len - inflate->pos);
}

/* Makes @size outer bytes available at @pos. Returns 1, or 0 if the file ends first. */
static int need(struct ks_inflate *inflate, size_t size, struct ks_error *err)
{
	struct ks_buf *outer = &inflate->outer;

	while (outer->len - inflate->pos < size) {
		outer->len -= inflate->pos;
		KS_VEC_RESERVE(outer, inflate->pos + outer->len + READ_BYTES);
		memmove(outer->items, outer->items + inflate->pos, outer->len);
		inflate->pos = 0;

		ssize_t got =
			ks_source_read(inflate->source, outer->items + outer->len, READ_BYTES);

		if (got < 0)
			return ks_fail(err, (int)got, "cannot read further: %s",
				       strerror((int)-got));
		if (!got)
			return 0;
		outer->len += (size_t)got;
	}
	return 1;
}

static int next_outer_record(struct ks_inflate *inflate, struct ks_span *record,
			     struct ks_error *err)
{
	int ret = need(inflate, KS_RECORD_HEADER_BYTES, err);

	if (ret > 0) {
		record->len = ks_load_u16(inflate->outer.items + inflate->pos + 6, inflate->swap);
		if (record->len < KS_RECORD_HEADER_BYTES)
			return ks_fail(err, -EBADMSG, "a record claims %zu bytes", record->len);
		ret = need(inflate, record->len, err);
	}
	size_t left = inflate->outer.len - inflate->pos;

	/* A truncated compressed record can still hold thousands of whole records. */
	if (!ret && left > 2 * KS_RECORD_HEADER_BYTES &&
	    ks_record_is_compressed(
		    ks_load_u32(inflate->outer.items + inflate->pos, inflate->swap))) {
		inflate->is_cut = true;
		record->len = left;
		ret = 1;
	}
	if (!ret && (left || inflate->is_cut))
		return ks_fail(err, -EBADMSG, "it ends in the middle of a record");
	if (ret <= 0)
		return ret;
	record->data = inflate->outer.items + inflate->pos;
	inflate->pos += record->len;
	return 1;
}

static int decompress(struct ks_inflate *inflate, uint8_t *data, size_t *len, size_t room,
		      struct ks_error *err)
{
	ZSTD_outBuffer out = { data, room, *len };

	if (inflate->partial.len) {
		memcpy(data, inflate->partial.items, inflate->partial.len);
		out.pos = inflate->partial.len;
		inflate->partial.len = 0;
	}

	size_t before = out.pos;
	size_t ret = ZSTD_decompressStream(inflate->zstd, &out, &inflate->piece);

	if (ZSTD_isError(ret))
		return ks_fail(err, -EBADMSG, "compressed data is corrupt: %s",
			       ZSTD_getErrorName(ret));
	inflate->may_have_more = out.pos == room;
	inflate->produced += out.pos - before;
	if (ks_is_bomb(inflate->source->offset, inflate->produced))
		return ks_fail(err, -E2BIG, "compressed data grows more than %d times",
			       KS_MAX_INFLATION);
	*len = out.pos;
	return 1;
}

static int pass_payload(struct ks_inflate *inflate, uint8_t *data, size_t *len, size_t room,
			struct ks_error *err)
{
	int ret = need(inflate, 1, err);

	if (ret <= 0)
		return ret;
	*len = KS_MIN(KS_MIN(room, inflate->payload_left), inflate->outer.len - inflate->pos);
	memcpy(data, inflate->outer.items + inflate->pos, *len);
	inflate->pos += *len;
	inflate->payload_left -= *len;
	return 1;
}

int ks_inflate_fill(struct ks_inflate *inflate, uint8_t *data, size_t *len, size_t room,
		    struct ks_error *err)
{
	if (!inflate->zstd)
		return ks_fail(err, -ENOMEM, "there is no memory to decompress it");
	if (inflate->piece.pos < inflate->piece.size || inflate->may_have_more)
		return decompress(inflate, data, len, room, err);
	if (inflate->payload_left)
		return pass_payload(inflate, data, len, room, err);

	struct ks_span record;
	int ret = next_outer_record(inflate, &record, err);

	if (!ret && inflate->partial.len)
		return ks_fail(err, -EBADMSG, "it ends in the middle of a compressed record");
	if (ret <= 0)
		return ret;

	struct ks_cursor cur = ks_cursor_over(record.data, record.len, inflate->swap);
	uint32_t type = ks_cursor_u32(&cur);

	ks_cursor_u32(&cur);
	if (ks_record_is_compressed(type)) {
		uint64_t size =
			type == KS_RECORD_COMPRESSED ? ks_cursor_left(&cur) : ks_cursor_u64(&cur);
		struct ks_cursor piece = ks_cursor_part(
			&cur, inflate->is_cut ? KS_MIN(size, ks_cursor_left(&cur)) : size);

		KS_TRY(ks_cursor_check(&cur, "a compressed record", err));
		inflate->piece = (ZSTD_inBuffer){ piece.data, piece.len, 0 };
		return decompress(inflate, data, len, room, err);
	}

	ks_buf_put(&inflate->partial, data, *len);
	memcpy(data, record.data, record.len);
	*len = record.len;
	inflate->payload_left = ks_record_payload_size(type, record, inflate->swap);
	return 1;
}
