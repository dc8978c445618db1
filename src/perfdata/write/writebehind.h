/*
 * writebehind.h - hands records to a writer in large batches, from a thread of its own. Filling
 * the page cache costs as much as all else that a copy of a recording does.
 */
#pragma once
#include "perfdata/write/writer.h"

struct ks_writebehind {
	uint8_t *next, *end; /* the room that is left in the batch being filled */
	struct ks_batches *batches;
};

/* @writer must outlive @behind, and may be used only after ks_writebehind_drain(). */
void ks_writebehind_init(struct ks_writebehind *behind, struct ks_writer *writer);
/* Accepts all zeroes. Records that were not drained may be dropped. */
void ks_writebehind_fini(struct ks_writebehind *behind);

KS_MUST_CHECK int ks_writebehind_put_slowly(struct ks_writebehind *behind, struct ks_span bytes,
					    struct ks_error *err);

/* A failure to write is reported by a later call. */
static inline KS_MUST_CHECK int ks_writebehind_put(struct ks_writebehind *behind,
						   struct ks_span bytes, struct ks_error *err)
{
	if (KS_UNLIKELY(bytes.len > (size_t)(behind->end - behind->next)))
		return ks_writebehind_put_slowly(behind, bytes, err);
	behind->next = mempcpy(behind->next, bytes.data, bytes.len);
	return 0;
}

/* Waits until all that was put has been written. */
KS_MUST_CHECK int ks_writebehind_drain(struct ks_writebehind *behind, struct ks_error *err);

/* Returns ks_writer_size() plus the bytes that are still queued. */
uint64_t ks_writebehind_size(const struct ks_writebehind *behind);
