/* source.h - where a recording's bytes come from. */
#pragma once
#include <sys/types.h>

#include "base/compiler.h"

/* Works like read(2), but returns a negative errno. -EAGAIN means that there is nothing yet. */
typedef ssize_t ks_read_fn(void *context, void *data, size_t size);

#define KS_SOURCE_UNBOUNDED UINT64_MAX

/* A source reads from memory, a callback or a descriptor. It owns none of them. */
struct ks_source {
	const uint8_t *memory;
	ks_read_fn *read;
	void *context;
	int fd;
	bool seekable; /* @offset may be set; true for memory */
	uint64_t offset, end;
};

/* Returns up to @size bytes; 0 at the end; or a negative errno. */
KS_MUST_CHECK ssize_t ks_source_read(struct ks_source *source, void *data, size_t size);

/* Returns fewer than @size bytes only at the end. */
KS_MUST_CHECK ssize_t ks_source_read_all(struct ks_source *source, void *data, size_t size);
