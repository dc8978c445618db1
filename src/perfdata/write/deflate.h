/* deflate.h - packs records into COMPRESSED ones, in the form that perf 5.2 and later read. */
#pragma once
#include "base/buf.h"

#define KS_MAX_COMPRESSION_LEVEL 22

struct ks_deflater;

struct ks_deflater *ks_deflater_new(int level);
void ks_deflater_free(struct ks_deflater *deflater);

/* Appends @data as COMPRESSED records, flushed so that they can be read even if no more follow. */
void ks_deflater_put(struct ks_deflater *deflater, struct ks_span data, struct ks_buf *out);

/* Appends the COMPRESSED feature, with the ratio so far. */
void ks_deflater_feature(const struct ks_deflater *deflater, struct ks_buf *out);
