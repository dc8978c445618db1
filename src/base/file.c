#include "base/file.h"

#include <dirent.h>

#include "base/text.h"

#define MAX_TEXT_BYTES ((size_t)64 << 20)

int ks_open_regular(const char *path, struct ks_error *err)
{
	struct stat st;

	if (stat(path, &st))
		return ks_fail(err, ks_errno(), "cannot open %s: %m", path);
	if (!S_ISREG(st.st_mode))
		return ks_fail(err, -ENOTSUP, "%s is not a regular file", path);

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return ks_fail(err, ks_errno(), "cannot open %s: %m", path);
	return fd;
}

int ks_read_fd(int fd, size_t max_size, struct ks_buf *out)
{
	size_t start = out->len;
	struct stat st;

	/* Files of /proc claim a size of 0, so the size is only a hint. */
	if (!fstat(fd, &st) && st.st_size > 0) {
		if ((uint64_t)st.st_size > max_size && st.st_size > getpagesize())
			return -EFBIG;
		if (!out->cap) {
			out->cap = (size_t)st.st_size + 8192;
			out->items = ks_alloc_large(out->cap);
		}
	}
	for (;;) {
		KS_VEC_RESERVE(out, out->len + 4097);

		ssize_t got = read(fd, out->items + out->len, out->cap - out->len - 1);

		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return ks_errno();
		out->len += (size_t)got;
		out->items[out->len] = '\0';
		if (out->len - start > max_size)
			return -EFBIG;
		if (!got)
			return 0;
	}
}

int ks_read_file(const char *path, size_t max_size, struct ks_buf *out, struct ks_error *err)
{
	KS_AUTO_CLOSE int fd = ks_open_regular(path, err);

	KS_TRY(fd);

	int ret = ks_read_fd(fd, max_size, out);

	return ret ? ks_fail(err, ret, "cannot read %s: %s", path, strerror(-ret)) : 0;
}

char *ks_read_text(const char *path_fmt, ...)
{
	KS_SCOPED(ks_buf) text = { 0 };
	va_list args;

	va_start(args, path_fmt);
	KS_AUTO_FREE char *path = ks_vformat(path_fmt, args);

	va_end(args);
	if (ks_read_file(path, MAX_TEXT_BYTES, &text, NULL))
		return NULL;
	if (text.len && text.items[text.len - 1] == '\n')
		text.items[text.len - 1] = '\0';
	return (char *)KS_TAKE(text.items);
}

ssize_t ks_pread_all(int fd, void *data, size_t size, uint64_t offset)
{
	size_t done = 0;

	while (done < size) {
		ssize_t got =
			pread(fd, (uint8_t *)data + done, size - done, (off_t)(offset + done));

		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return ks_errno();
		if (!got)
			break;
		done += (size_t)got;
	}
	return (ssize_t)done;
}

int ks_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = write(fd, (const uint8_t *)data + done, size - done);

		if (put < 0 && errno != EINTR)
			return ks_errno();
		done += put < 0 ? 0 : (size_t)put;
	}
	return 0;
}

static int compare_ints(const void *a, const void *b)
{
	return KS_COMPARE(*(const int32_t *)a, *(const int32_t *)b);
}

bool ks_list_numbered(struct ks_ints *out, const char *path_fmt, ...)
{
	va_list args;

	va_start(args, path_fmt);
	KS_AUTO_FREE char *path = ks_vformat(path_fmt, args);

	va_end(args);

	DIR *dir = opendir(path);
	int32_t number;

	if (!dir)
		return false;
	for (struct dirent *entry; (entry = readdir(dir));)
		if (ks_parse_s32(entry->d_name, &number))
			KS_VEC_PUSH(out, number);
	closedir(dir);
	KS_VEC_SORT(out, compare_ints);
	return true;
}
