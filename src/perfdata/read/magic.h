/* magic.h - tells a recording, and what is often handed over in its place, by its first bytes. */
#pragma once
#include "base/bytes.h"

/* So much of a file is enough for each of these. */
#define KS_TELLING_BYTES 512

/* Returns whether @start begins a perf.data. *swap says whether it has the other byte order. */
bool ks_read_magic(struct ks_span start, bool *swap);

static inline bool ks_is_recording(struct ks_span start)
{
	return ks_read_magic(start, &(bool){ false });
}

bool ks_is_tar(struct ks_span start);
bool ks_is_bzip2(struct ks_span start);

/* Reads the start of the regular file @path, and unpacks it if need be. False if it cannot. */
bool ks_file_starts_as(const char *path, bool (*matches)(struct ks_span start));
