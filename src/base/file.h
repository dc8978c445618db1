/* file.h - reading and writing files whose kind and size cannot be trusted. */
#pragma once
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/error.h"

static inline void ks_auto_close(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

#define KS_AUTO_CLOSE __attribute__((cleanup(ks_auto_close)))

/* Works like access(2), but honours our capabilities, which access() ignores unless we are root. */
static inline int ks_access(const char *path, int mode)
{
	return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

static inline bool ks_is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/*
 * Returns a descriptor for reading. Anything but a regular file is refused unopened: a path out
 * of a recording or a guest could name a FIFO that blocks, or a device that acts on being opened.
 */
KS_MUST_CHECK int ks_open_regular(const char *path, struct ks_error *err);

/* These append the whole file to @out, followed by a NUL that @out->len does not count. */
KS_MUST_CHECK int ks_read_fd(int fd, size_t max_size, struct ks_buf *out);
KS_MUST_CHECK int ks_read_file(const char *path, size_t max_size, struct ks_buf *out,
			       struct ks_error *err);

/* Reads a file of /proc or /sys, less its last newline; NULL on failure. The caller frees it. */
KS_PRINTF(1, 2) char *ks_read_text(const char *path_fmt, ...);

/* Returns the bytes read, fewer than @size only at the end of the file; or a negative errno. */
KS_MUST_CHECK ssize_t ks_pread_all(int fd, void *data, size_t size, uint64_t offset);
KS_MUST_CHECK int ks_write_all(int fd, const void *data, size_t size);

/* Appends a folder's numeric entries, such as pids, sorted. Returns false if it cannot be read. */
KS_PRINTF(2, 3) bool ks_list_numbered(struct ks_ints *out, const char *path_fmt, ...);

static inline bool ks_path_is_stdout(const char *path)
{
	return !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}
