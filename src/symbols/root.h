/* root.h - opens files under a directory that stands for the root of some machine. */
#pragma once
#include "base/buf.h"
#include "base/error.h"

struct ks_root {
	const char *folder; /* "" for this machine's own root; borrowed */
	/* A guest controls the content, so links and ".." are resolved as in a chroot. */
	bool confined;
};

/* As ks_open_regular(). @path begins with a slash. */
KS_MUST_CHECK int ks_root_open(struct ks_root root, const char *path, struct ks_error *err);

/* As ks_read_file(). */
KS_MUST_CHECK int ks_root_read(struct ks_root root, const char *path, size_t max_size,
			       struct ks_buf *out, struct ks_error *err);
