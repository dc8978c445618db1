/* decompress.h - gzip, xz and zstd data, told apart by their first bytes. */
#pragma once
#include "base/buf.h"
#include "base/error.h"

/* Returns "gzip", "xz" or "zstd" if @data has that format's magic number, and otherwise NULL. */
const char *ks_compression_name(struct ks_span data);

/*
 * Appends what @data holds to @out. Streams of one kind may follow each other; any other bytes
 * after the last are ignored, as in a kernel image. Fails with -E2BIG past @max_size bytes.
 * After a failure @out holds what came before the fault. The message names no file.
 */
KS_MUST_CHECK int ks_decompress(struct ks_span data, size_t max_size, struct ks_buf *out,
				struct ks_error *err);

/*
 * Is called after each step. It may empty @out, and has to see that @in holds the next 16 bytes or
 * more, if there are any. It returns false to stop.
 */
typedef bool ks_pump_fn(void *context, struct ks_span *in, struct ks_buf *out);

/* Works like ks_decompress() on data of any size, of which @start is the first piece. */
KS_MUST_CHECK int ks_decompress_pumped(struct ks_span start, ks_pump_fn *pump, void *context,
				       struct ks_buf *out, struct ks_error *err);

/* Decompresses @buf in place. Content that is not compressed is left alone. */
KS_MUST_CHECK int ks_decompress_in_place(struct ks_buf *buf, size_t max_size, struct ks_error *err);
