#include "perfdata/write/deflate.h"

#include <assert.h>
#include <zstd.h>

#include "perfdata/format/encode.h"

/*
 * Input is cut into slices that fit in one record however badly they compress, because perf stops
 * at a record that yields no output.
 */
#define SLICE_BYTES 64000
/* The size of the buffer that perf is to allocate for the content of one record. */
#define PERF_BUFFER_BYTES (256 << 10)

enum { FEATURE_VERSION = 0, TYPE_ZSTD = 1 };

struct ks_deflater {
	ZSTD_CCtx *zstd;
	int level;
	uint64_t bytes_in, bytes_out;
};

struct ks_deflater *ks_deflater_new(int level)
{
	struct ks_deflater *deflater = KS_NEW(struct ks_deflater);

	deflater->zstd = ZSTD_createCCtx();
	assert(deflater->zstd);
	deflater->level = level;
	ZSTD_CCtx_setParameter(deflater->zstd, ZSTD_c_compressionLevel, level);
	return deflater;
}

void ks_deflater_free(struct ks_deflater *deflater)
{
	if (deflater)
		ZSTD_freeCCtx(deflater->zstd);
	free(deflater);
}

/* The record is not padded, because a reader passes all of its bytes to zstd. */
static void put_slice(struct ks_deflater *deflater, ZSTD_inBuffer input, struct ks_buf *out)
{
	size_t start = ks_encode_begin(out, KS_RECORD_COMPRESSED, 0);

	KS_VEC_RESERVE(out, start + KS_MAX_RECORD_BYTES);

	ZSTD_outBuffer output = { out->items, start + KS_MAX_RECORD_BYTES, out->len };
	size_t left = ZSTD_compressStream2(deflater->zstd, &output, &input, ZSTD_e_flush);

	assert(!left);
	out->len = output.pos;
	ks_store_u16(out->items + start + 6, (uint16_t)(out->len - start), out->swap);
	deflater->bytes_in += input.size;
	deflater->bytes_out += out->len - start;
}

void ks_deflater_put(struct ks_deflater *deflater, struct ks_span data, struct ks_buf *out)
{
	for (size_t at = 0; at < data.len; at += SLICE_BYTES)
		put_slice(deflater,
			  (ZSTD_inBuffer){ data.data + at, KS_MIN(data.len - at, SLICE_BYTES), 0 },
			  out);
}

void ks_deflater_feature(const struct ks_deflater *deflater, struct ks_buf *out)
{
	ks_buf_u32(out, FEATURE_VERSION);
	ks_buf_u32(out, TYPE_ZSTD);
	ks_buf_s32(out, deflater->level);
	ks_buf_u32(out, (uint32_t)(deflater->bytes_in / (deflater->bytes_out ?: 1)));
	ks_buf_u32(out, PERF_BUFFER_BYTES);
}
