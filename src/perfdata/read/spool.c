#include "perfdata/read/spool.h"

#include <sys/statvfs.h>

#include "base/decompress.h"
#include "base/file.h"
#include "perfdata/read/inflate.h"
#include "perfdata/read/magic.h"

#define PIECE_BYTES ((size_t)128 << 10)
/* The decoder has to see the magic number of a following stream in one piece. */
#define LOW_WATER_BYTES 16

struct spool {
	struct ks_source *source;
	const char *folder;
	int fd;
	uint64_t size, room;
	bool is_foreign; /* what it unpacks to is no recording, so its start is enough */
	struct ks_error *err;
	int status;
	uint8_t piece[PIECE_BYTES];
};

static int store(struct spool *spool, const uint8_t *data, size_t size)
{
	int ret = ks_write_all(spool->fd, data, size);

	spool->size += size;
	if (ret)
		return ks_fail(spool->err, ret,
			       "cannot store a copy of it in %s: %s; set TMPDIR to another folder",
			       spool->folder, strerror(-ret));
	return 0;
}

/* Appends more of the source to the unread bytes in @in. */
static int refill(struct spool *spool, struct ks_span *in)
{
	memmove(spool->piece, in->data, in->len);

	ssize_t got =
		ks_source_read_all(spool->source, spool->piece + in->len, PIECE_BYTES - in->len);

	if (got < 0)
		return ks_fail(spool->err, (int)got, "cannot be read: %s", strerror((int)-got));
	*in = (struct ks_span){ spool->piece, in->len + (size_t)got };
	return 0;
}

static int copy(struct spool *spool, struct ks_span in)
{
	do {
		KS_TRY(store(spool, in.data, in.len));
		in = (struct ks_span){ spool->piece, 0 };
		KS_TRY(refill(spool, &in));
	} while (in.len);
	return 0;
}

static int drain(struct spool *spool, struct ks_buf *out)
{
	size_t size = out->len;

	if (!spool->size)
		spool->is_foreign = !ks_is_recording((struct ks_span){ out->items, size });
	out->len = 0;
	if (ks_is_bomb(spool->source->offset, spool->size + size))
		return ks_fail(spool->err, -E2BIG,
			       "it unpacks to over %d times its size; if that is right, unpack it "
			       "yourself",
			       KS_MAX_INFLATION);
	if (spool->size + size > spool->room)
		return ks_fail(spool->err, -ENOSPC,
			       "unpacked, it would take over half of the free space in %s; set "
			       "TMPDIR to another folder",
			       spool->folder);
	return store(spool, out->items, size);
}

static bool pump(void *context, struct ks_span *in, struct ks_buf *out)
{
	struct spool *spool = context;

	if (out->len >= KS_TELLING_BYTES)
		spool->status = drain(spool, out);
	if (!spool->status && in->len < LOW_WATER_BYTES)
		spool->status = refill(spool, in);
	return !spool->status && !spool->is_foreign;
}

static int unpack(struct spool *spool, struct ks_span in, struct ks_error *damage)
{
	KS_SCOPED(ks_buf) out = { 0 };
	struct ks_error fault;
	struct statvfs space;

	spool->room = fstatvfs(spool->fd, &space) || !space.f_blocks
			      ? UINT64_MAX
			      : (uint64_t)space.f_bavail * space.f_frsize / 2;

	int ret = ks_decompress_pumped(in, pump, spool, &out, &fault);

	KS_TRY(spool->status);
	if (ret && !spool->is_foreign)
		*damage = fault;
	return drain(spool, &out);
}

int ks_spool(struct ks_source *source, struct ks_span start, int *fd, struct ks_error *damage,
	     struct ks_error *err)
{
	KS_AUTO_FREE struct spool *spool = KS_NEW(struct spool);

	spool->source = source;
	spool->err = err;
	spool->folder = getenv("TMPDIR") ?: "/tmp";
	*fd = spool->fd = open(spool->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (*fd < 0)
		return ks_fail(err, ks_errno(),
			       "cannot store a copy of it in %s: %m; set TMPDIR to another folder",
			       spool->folder);
	KS_TRY(ks_compression_name(start) ? unpack(spool, start, damage) : copy(spool, start));
	*source = (struct ks_source){ .fd = *fd, .seekable = true, .end = spool->size };
	return 0;
}
