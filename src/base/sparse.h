/* sparse.h - bytes of which some pages are missing, as in memory that is partly swapped out. */
#pragma once
#include "base/bytes.h"

#define KS_SPARSE_PAGE_BYTES 4096

struct ks_sparse {
	struct ks_span bytes;
	const bool *absent; /* by page; NULL if all are there */
	size_t skew;	    /* how far the first byte lies into its page */
};

/* Returns how many bytes in a row are there from @at on, up to @most. */
static inline size_t ks_sparse_run(const struct ks_sparse *sparse, size_t at, size_t most)
{
	size_t end = at + KS_MIN(most, sparse->bytes.len - KS_MIN(at, sparse->bytes.len));

	for (size_t next = at; sparse->absent && next < end;
	     next += KS_SPARSE_PAGE_BYTES - (sparse->skew + next) % KS_SPARSE_PAGE_BYTES)
		if (sparse->absent[(sparse->skew + next) / KS_SPARSE_PAGE_BYTES])
			return next - at;
	return end - at;
}

static inline bool ks_sparse_has(const struct ks_sparse *sparse, size_t at, size_t size)
{
	return ks_sparse_run(sparse, at, size) == size;
}
