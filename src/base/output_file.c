/* output_file.c - opens a result's file, which may lie where others can write. See file.h. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

/* A FIFO's reader may be started just after us. Signals may be blocked, so the wait has an end. */
#define READER_WAIT_MS 5000
#define READER_POLL_MS 20

int ks_cannot_write(const char *path, struct ks_error *err)
{
	return ks_fail(err, ks_errno(), "cannot write %s: %m; name another file with -o", path);
}

/* Ourselves, root, or whoever started us through sudo. */
static bool is_trusted(uid_t owner)
{
	const char *invoker = secure_getenv("SUDO_UID");
	uint64_t uid;

	return !owner || owner == geteuid() ||
	       (invoker && ks_parse_u64(invoker, 10, &uid) && uid == owner);
}

/* @entry is what stands at @path, and @stream the device or FIFO that it is or leads to. */
static int open_stream(const char *path, const struct stat *entry, const struct stat *stream,
		       struct ks_error *err)
{
	struct stat opened;
	int fd;

	/* A link could have root write to any device, and a FIFO would give the result away. */
	if (!S_ISCHR(entry->st_mode) && !is_trusted(entry->st_uid))
		return ks_fail(err, -EPERM, "%s is a %s of another user; name another file with -o",
			       path, S_ISLNK(entry->st_mode) ? "symbolic link" : "FIFO");
	for (int waited_ms = 0;; waited_ms += READER_POLL_MS) {
		fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
		if (fd >= 0)
			break;
		if (errno != ENXIO || !S_ISFIFO(stream->st_mode))
			return ks_cannot_write(path, err);
		if (waited_ms >= READER_WAIT_MS)
			return ks_fail(err, -ENXIO,
				       "nobody reads the FIFO %s; start its reader first", path);
		usleep(READER_POLL_MS * 1000);
	}
	if (!fstat(fd, &opened) && ks_is_same_file(&opened, stream) && !fcntl(fd, F_SETFL, 0))
		return fd;
	close(fd);
	return ks_fail(err, -ESTALE, "%s was replaced meanwhile; name another file with -o", path);
}

static bool is_being_written(const char *path)
{
	KS_AUTO_CLOSE int fd =
		open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
}

int ks_keep_old_output(const char *path, struct ks_error *err)
{
	struct stat st;

	if (lstat(path, &st))
		return 0;
	/* Root must not write through a link that somebody else may have planted. */
	if (!S_ISREG(st.st_mode))
		return ks_fail(err, -EEXIST, "%s is a %s; name a file with -o", path,
			       S_ISLNK(st.st_mode)   ? "symbolic link"
			       : S_ISDIR(st.st_mode) ? "folder"
						     : "device, FIFO or socket");
	if (is_being_written(path))
		return ks_fail(err, -EBUSY,
			       "%s is being written by another kvmscope; name another file with -o",
			       path);

	KS_AUTO_FREE char *old = ks_format("%s.old", path);

	/* An empty file is not worth the older recording that it would replace. */
	if (st.st_size ? rename(path, old) : unlink(path))
		return ks_fail(err, ks_errno(),
			       "cannot keep %s as %s: %m; name another file with -o", path, old);
	return 0;
}

int ks_create_output(const char *path, struct ks_error *err)
{
	struct stat entry, target;
	int fd;

	if (ks_path_is_stdout(path)) {
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
		return fd < 0 ? ks_cannot_write(path, err) : fd;
	}
	if (!lstat(path, &entry) && !stat(path, &target) &&
	    (S_ISCHR(target.st_mode) || S_ISFIFO(target.st_mode)))
		return open_stream(path, &entry, &target, err);

	KS_TRY(ks_keep_old_output(path, err));
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return ks_cannot_write(path, err);
	/*
	 * The lock ends with the descriptor.
	 * A file system may have none, and then we do without.
	 */
	flock(fd, LOCK_EX | LOCK_NB);
	return fd;
}
