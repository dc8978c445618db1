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

/* As access(2), which would leave our capabilities out of account unless we are root. */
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

/* Append all that is there to @out, followed by a NUL that is not counted. */
KS_MUST_CHECK int ks_read_fd(int fd, size_t max_size, struct ks_buf *out);
KS_MUST_CHECK int ks_read_file(const char *path, size_t max_size, struct ks_buf *out,
			       struct ks_error *err);

/* A small file of /proc or /sys without its last newline, or NULL. The caller frees it. */
KS_PRINTF(1, 2) char *ks_read_text(const char *path_fmt, ...);

/* Returns the bytes read, fewer than @size only at the end of the file; or a negative errno. */
KS_MUST_CHECK ssize_t ks_pread_all(int fd, void *data, size_t size, uint64_t offset);
KS_MUST_CHECK int ks_write_all(int fd, const void *data, size_t size);

/* The entries of a folder whose names are numbers, ascending. False if it cannot be read. */
KS_PRINTF(2, 3) bool ks_list_numbered(struct ks_ints *out, const char *path_fmt, ...);

static inline bool ks_path_is_stdout(const char *path)
{
	return !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}
