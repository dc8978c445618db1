/* inflate.h - replaces COMPRESSED records by what they hold. Private to read/. */
#pragma once
#include "base/bytes.h"
#include "base/error.h"
#include "perfdata/format/format.h"
#include "perfdata/read/source.h"

/* Real recordings compress 5 to 30 times. A far higher ratio marks a decompression bomb. */
#define KS_MAX_INFLATION 2000

static inline bool ks_is_bomb(uint64_t packed_bytes, uint64_t plain_bytes)
{
	return plain_bytes > ((uint64_t)64 << 20) + KS_MAX_INFLATION * packed_bytes;
}

/* The least room that ks_inflate_fill() needs. */
#define KS_INFLATE_MIN_ROOM ((size_t)128 << 10)

struct ks_inflate;

/* Continues reading @source, after the bytes @unread that were read from it but not consumed. */
struct ks_inflate *ks_inflate_new(struct ks_source *source, struct ks_span unread, bool swap);
void ks_inflate_free(struct ks_inflate *inflate);

/*
 * On entry @data holds the first *len bytes of a record, or nothing. On return it holds *len
 * bytes of records, of which the last may again be partial. Returns 1, 0 at the end, or an error.
 */
KS_MUST_CHECK int ks_inflate_fill(struct ks_inflate *inflate, uint8_t *data, size_t *len,
				  size_t room, struct ks_error *err);

/* Returns the file offset of the next outer record. */
uint64_t ks_inflate_offset(const struct ks_inflate *inflate);

static inline bool ks_record_is_compressed(uint32_t type)
{
	return type == KS_RECORD_COMPRESSED || type == KS_RECORD_COMPRESSED2;
}
