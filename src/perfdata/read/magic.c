#include "perfdata/read/magic.h"

#include "base/decompress.h"
#include "base/file.h"
#include "perfdata/format/format.h"

#define TAR_MAGIC_AT 257
/* zstd gives nothing before it has a whole block, of up to 128 KiB. */
#define PACKED_START_BYTES ((size_t)192 << 10)

bool ks_read_magic(struct ks_span start, bool *swap)
{
	if (start.len < KS_PIPE_HEADER_BYTES)
		return false;
	if (!memcmp(start.data, KS_OLD_FILE_MAGIC, 8)) {
		*swap = ks_load_u64(start.data + 8, false) > UINT32_MAX;
		return true;
	}
	*swap = ks_load_u64(start.data, true) == KS_FILE_MAGIC;
	return *swap || ks_load_u64(start.data, false) == KS_FILE_MAGIC;
}

bool ks_is_tar(struct ks_span start)
{
	return start.len >= TAR_MAGIC_AT + 5 && !memcmp(start.data + TAR_MAGIC_AT, "ustar", 5);
}

bool ks_is_bzip2(struct ks_span start)
{
	return start.len >= 10 && !memcmp(start.data, "BZh", 3) &&
	       !memcmp(start.data + 4, "1AY&SY", 6);
}

bool ks_file_starts_as(const char *path, bool (*matches)(struct ks_span start))
{
	KS_AUTO_CLOSE int fd = ks_open_regular(path, NULL);
	KS_AUTO_FREE uint8_t *bytes = ks_realloc(NULL, PACKED_START_BYTES, 1);
	KS_SCOPED(ks_buf) plain = { 0 };
	struct stat st;

	/* Files in /proc have no size, and reading some of them consumes them. */
	if (fd < 0 || fstat(fd, &st) || !st.st_size)
		return false;

	ssize_t got = ks_pread_all(fd, bytes, PACKED_START_BYTES, 0);

	if (got < 0)
		return false;

	struct ks_span start = { bytes, (size_t)got };

	/* Unpacking fails once it has passed the size that is asked for, and keeps what it has. */
	if (ks_decompress(start, KS_TELLING_BYTES, &plain, NULL) != -ENOTSUP)
		start = (struct ks_span){ plain.items, plain.len };
	return matches(start);
}
