/* build_id.h - the hash that a linker gives a program, library or kernel. */
#pragma once
#include "base/bytes.h"

#define KS_BUILD_ID_MAX_BYTES 20

struct ks_build_id {
	uint8_t bytes[KS_BUILD_ID_MAX_BYTES]; /* zeroes after @len */
	uint8_t len;			      /* 0: unknown */
};

struct ks_build_id_text {
	char text[2 * KS_BUILD_ID_MAX_BYTES + 1];
};

/* An id of more than 20 bytes is truncated, because perf.data cannot hold it. */
struct ks_build_id ks_build_id_of(const uint8_t *bytes, size_t len);

/* Finds the build-id among ELF notes, such as /sys/kernel/notes, of either byte order. */
struct ks_build_id ks_build_id_from_notes(struct ks_span notes);

struct ks_build_id_text ks_build_id_hex(const struct ks_build_id *id);

/* Old recordings pad a short id with zeroes and give no length, so lengths are not compared. */
static inline bool ks_build_id_equal(const struct ks_build_id *a, const struct ks_build_id *b)
{
	return a->len && b->len && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}
