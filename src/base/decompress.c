#include "base/decompress.h"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define STEP_BYTES ((size_t)256 << 10)
/* The limit on xz's dictionary. Kernels are compressed with one of up to 128 MiB. */
#define MAX_XZ_MEMORY ((uint64_t)256 << 20)

struct job {
	struct ks_span in; /* what is left */
	struct ks_buf *out;
	size_t limit;	  /* of out->len */
	ks_pump_fn *pump; /* may be NULL */
	void *context;
	bool is_stopped;   /* by @pump */
	bool needs_memory; /* its window or dictionary is larger than we allow */
};

/* Returns where the next STEP_BYTES of output go. */
static uint8_t *make_room(struct job *job)
{
	KS_VEC_RESERVE(job->out, job->out->len + STEP_BYTES);
	return job->out->items + job->out->len;
}

/* Accounts for one step. Returns false if it made no progress, or was the last one allowed. */
static bool advance(struct job *job, size_t consumed, size_t produced)
{
	job->in.data += consumed;
	job->in.len -= consumed;
	job->out->len += produced;
	job->is_stopped = job->pump && !job->pump(job->context, &job->in, job->out);
	return (consumed || produced) && !job->is_stopped && job->out->len <= job->limit;
}

/* Each run_*() decompresses one stream, and returns whether that ended properly. */

static bool run_gzip(struct job *job)
{
	z_stream stream = { 0 };
	int ret = inflateInit2(&stream, 16 + MAX_WBITS);

	for (bool more = true; more && ret == Z_OK;) {
		stream.next_in = job->in.data;
		stream.avail_in = (uInt)KS_MIN(job->in.len, STEP_BYTES);
		stream.next_out = make_room(job);
		stream.avail_out = STEP_BYTES;
		ret = inflate(&stream, Z_NO_FLUSH);
		more = advance(job, (size_t)(stream.next_in - job->in.data),
			       STEP_BYTES - stream.avail_out);
	}
	inflateEnd(&stream);
	return ret == Z_STREAM_END;
}

static bool run_xz(struct job *job)
{
	lzma_stream stream = LZMA_STREAM_INIT;
	lzma_ret ret = lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0);

	for (bool more = true; more && ret == LZMA_OK;) {
		stream.next_in = job->in.data;
		stream.avail_in = job->in.len;
		stream.next_out = make_room(job);
		stream.avail_out = STEP_BYTES;
		ret = lzma_code(&stream, LZMA_RUN);
		more = advance(job, job->in.len - stream.avail_in, STEP_BYTES - stream.avail_out);
	}
	lzma_end(&stream);
	job->needs_memory = ret == LZMA_MEMLIMIT_ERROR;
	return ret == LZMA_STREAM_END;
}

static bool run_zstd(struct job *job)
{
	ZSTD_DStream *stream = ZSTD_createDStream();
	size_t ret = 1;

	for (bool more = stream; more && ret && !ZSTD_isError(ret);) {
		ZSTD_inBuffer in = { job->in.data, job->in.len, 0 };
		ZSTD_outBuffer out = { make_room(job), STEP_BYTES, 0 };

		ret = ZSTD_decompressStream(stream, &out, &in);
		more = advance(job, in.pos, out.pos);
	}
	ZSTD_freeDStream(stream);
	job->needs_memory = ZSTD_getErrorCode(ret) == ZSTD_error_frameParameter_windowTooLarge;
	return !ret;
}

static const struct codec {
	const char *name, *magic;
	size_t magic_len;
	bool (*run)(struct job *job);
} codecs[] = {
	{ "gzip", "\x1f\x8b\x08", 3, run_gzip },
	{ "xz", "\xfd\x37zXZ\0", 6, run_xz },
	{ "zstd", "\x28\xb5\x2f\xfd", 4, run_zstd },
	{ "zstd", "\x50\x2a\x4d\x18", 4, run_zstd }, /* pzstd puts this frame before each other */
};

static const struct codec *codec_of(struct ks_span data)
{
	for (const struct codec *codec = codecs; codec < codecs + KS_ARRAY_LEN(codecs); codec++)
		if (data.len >= codec->magic_len &&
		    !memcmp(data.data, codec->magic, codec->magic_len))
			return codec;
	return NULL;
}

const char *ks_compression_name(struct ks_span data)
{
	const struct codec *codec = codec_of(data);

	return codec ? codec->name : NULL;
}

static int run_streams(struct job *job, struct ks_error *err)
{
	const struct codec *codec = codec_of(job->in), *next;
	size_t max_size = job->limit - job->out->len;

	if (!codec)
		return ks_fail(err, -ENOTSUP, "it is not compressed with gzip, xz or zstd");
	do {
		bool whole = codec->run(job);

		if (job->is_stopped)
			return ks_fail(err, -ECANCELED, "it was not unpacked to its end");
		if (job->out->len > job->limit)
			return ks_fail(err, -E2BIG, "it unpacks to more than %zu MiB",
				       max_size >> 20);
		if (job->needs_memory)
			return ks_fail(err, -E2BIG,
				       "its %s data has a window that takes too much memory; "
				       "unpack it first",
				       codec->name);
		if (!whole)
			return ks_fail(err, -EBADMSG,
				       "its %s data is cut short or corrupt; copy it again",
				       codec->name);
		next = codec_of(job->in);
	} while (next && next->run == codec->run);
	return 0;
}

int ks_decompress(struct ks_span data, size_t max_size, struct ks_buf *out, struct ks_error *err)
{
	struct job job = { data, out, .limit = out->len + KS_MIN(max_size, SIZE_MAX - out->len) };

	return run_streams(&job, err);
}

int ks_decompress_pumped(struct ks_span start, ks_pump_fn *pump, void *context, struct ks_buf *out,
			 struct ks_error *err)
{
	return run_streams(&(struct job){ start, out, SIZE_MAX, pump, .context = context }, err);
}

int ks_decompress_in_place(struct ks_buf *buf, size_t max_size, struct ks_error *err)
{
	struct ks_span packed = { buf->items, buf->len };

	if (!codec_of(packed))
		return 0;

	KS_SCOPED(ks_buf) old = *buf;

	*buf = (struct ks_buf){ .swap = old.swap };
	return ks_decompress(packed, max_size, buf, err);
}
