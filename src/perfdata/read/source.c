#include "perfdata/read/source.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"

static ssize_t read_fd(struct ks_source *source, void *data, size_t size)
{
	ssize_t got;

	/* mmap() would be no faster, and a file that shrinks would kill us with SIGBUS. */
	do
		got = source->seekable ? pread(source->fd, data, size, (off_t)source->offset)
				       : read(source->fd, data, size);
	while (got < 0 && errno == EINTR);
	return got < 0 ? ks_errno() : got;
}

ssize_t ks_source_read(struct ks_source *source, void *data, size_t size)
{
	if (source->offset >= source->end)
		return 0;
	size = KS_MIN(size, source->end - source->offset);

	ssize_t got = (ssize_t)size;

	if (source->memory)
		memcpy(data, source->memory + source->offset, size);
	else if (source->read)
		got = source->read(source->context, data, size);
	else
		got = read_fd(source, data, size);
	if (got > 0)
		source->offset += (uint64_t)got;
	return got;
}

ssize_t ks_source_read_all(struct ks_source *source, void *data, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t got = ks_source_read(source, (uint8_t *)data + done, size - done);

		if (got < 0)
			return got;
		if (!got)
			break;
		done += (size_t)got;
	}
	return (ssize_t)done;
}
