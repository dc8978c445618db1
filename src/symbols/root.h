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

struct stat;

/*
 * Opens the entry @name of the directory @folder if it is a regular file, and not a link to one.
 * @st is what fstatat() said of it. Returns the descriptor, or a negative errno.
 */
int ks_root_open_entry(int folder, const char *name, struct stat *st);

/* As ks_read_file(). */
KS_MUST_CHECK int ks_root_read(struct ks_root root, const char *path, size_t max_size,
			       struct ks_buf *out, struct ks_error *err);
