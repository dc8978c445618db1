#include "base/decompress.h"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#define STEP_BYTES ((size_t)256 << 10)
/* The limit on xz's dictionary. Kernels are compressed with one of up to 128 MiB. */
#define MAX_XZ_MEMORY ((uint64_t)256 << 20)

struct job {
	struct ks_span in; /* what is left */
	struct ks_buf *out;
	size_t limit; /* of out->len */
};

/* Returns where the next STEP_BYTES of output go. */
static uint8_t *make_room(struct job *job)
{
	KS_VEC_RESERVE(job->out, job->out->len + STEP_BYTES);
	return job->out->items + job->out->len;
}

/* Accounts for one step. Returns false if it made no progress, or passed the size limit. */
static bool advance(struct job *job, size_t consumed, size_t produced)
{
	job->in.data += consumed;
	job->in.len -= consumed;
	job->out->len += produced;
	return (consumed || produced) && job->out->len <= job->limit;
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

int ks_decompress(struct ks_span data, size_t max_size, struct ks_buf *out, struct ks_error *err)
{
	const struct codec *codec = codec_of(data);
	struct job job = { data, out, out->len + KS_MIN(max_size, SIZE_MAX - out->len) };

	if (!codec)
		return ks_fail(err, -ENOTSUP, "it is not compressed with gzip, xz or zstd");
	do {
		bool whole = codec->run(&job);

		if (out->len > job.limit)
			return ks_fail(err, -E2BIG, "it unpacks to more than %zu MiB",
				       max_size >> 20);
		if (!whole)
			return ks_fail(err, -EBADMSG,
				       "its %s data is cut short or corrupt; copy it again",
				       codec->name);
	} while (codec_of(job.in) == codec);
	return 0;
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
