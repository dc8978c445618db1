/* recording_open.c - opens a recording in any of its forms, up to its first samples. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/parallel.h"
#include "perfdata/format/sample.h"
#include "perfdata/read/folder.h"
#include "perfdata/read/locate.h"
#include "perfdata/read/recording_state.h"
#include "perfdata/read/spool.h"

/* The reordering window. Two rounds of a large host fit, so only a file without rounds fills it. */
#define WINDOW_BYTES ((size_t)1 << 30)
/* The files of a directory have no rounds, but each is nearly in order. */
#define WINDOW_BYTES_PER_PART ((size_t)16 << 20)

#define PEEK_BLOCKS 3

void ks_recording_free(struct ks_recording *rec)
{
	if (!rec)
		return;
	ks_recording_watch(rec, NULL);
	ks_splitter_fini(&rec->splitter);
	ks_deferred_fini(&rec->deferred);
	ks_readahead_free(rec->ahead);
	ks_scanner_free(rec->scanner);
	ks_order_fini(&rec->order);
	KS_VEC_FOR_EACH(fd, &rec->fds)
		close(*fd);
	ks_ints_fini(&rec->fds);
	ks_buf_fini(&rec->tracing_data);
	ks_header_fini(&rec->header);
	free(rec->name);
	free(rec->folder);
	free(rec);
}

static int open_source(struct ks_recording *rec, const char *path, struct ks_source *source,
		       struct ks_error *err)
{
	int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)
				   : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	struct stat st;

	if (fd >= 0)
		KS_VEC_PUSH(&rec->fds, fd);
	if (fd < 0 || fstat(fd, &st))
		return ks_fail(err, ks_errno(), "cannot open %s: %m; %s", path,
			       errno == EACCES ? "run as its owner, or with sudo"
					       : "record first, or name a recording with -i");
	if (isatty(fd))
		return ks_fail(err, -ENOTTY, "%s is a terminal; name a recording with -i",
			       rec->name);
	*source = (struct ks_source){ .fd = fd, .seekable = S_ISREG(st.st_mode) };
	source->end = source->seekable ? (uint64_t)st.st_size : KS_SOURCE_UNBOUNDED;
	rec->stats.bytes_total += source->seekable ? source->end : 0;
	return 0;
}

static int add_parts(struct ks_recording *rec, struct ks_error *err)
{
	KS_SCOPED(ks_ints) numbers = { 0 };
	size_t expected = ks_folder_list_parts(rec->folder, &rec->header, &numbers);

	if (expected > KS_MAX_PARTS)
		return ks_fail(err, -E2BIG, "%s: it has more than %d parts", rec->name,
			       KS_MAX_PARTS);
	KS_VEC_FOR_EACH(number, &numbers) {
		KS_AUTO_FREE char *path = ks_folder_part_path(rec->folder, *number);
		struct ks_source part;

		KS_TRY(open_source(rec, path, &part, err));
		ks_scanner_add_source(rec->scanner, &part, part.end);
		rec->order.window = WINDOW_BYTES_PER_PART * (numbers.len + 1);
	}
	if (numbers.len < expected && !rec->damage.code)
		ks_error_set(&rec->damage, -EBADMSG, KS_NO_OFFSET,
			     "its samples are in files named data.N, of which %s are missing; name "
			     "the whole folder",
			     numbers.len ? "some" : "all");
	return 0;
}

static int start(struct ks_recording *rec, struct ks_source *source, struct ks_error *err)
{
	rec->whole = *source;

	int ret = ks_container_read(&rec->container, source, &rec->header, err);
	int spool_fd = rec->container.spool_fd;
	struct stat st;

	if (spool_fd >= 0)
		KS_VEC_PUSH(&rec->fds, spool_fd);
	if (spool_fd >= 0 && !fstat(spool_fd, &st)) {
		rec->whole = (struct ks_source){ .fd = spool_fd,
						 .seekable = true,
						 .end = (uint64_t)st.st_size };
		rec->stats.bytes_total = rec->whole.end;
	}
	if (ret)
		return ks_error_prefix(err, "%s", rec->name);

	rec->is_live = source->read;
	rec->damage = rec->container.damage;
	rec->order.window = WINDOW_BYTES;
	rec->scanner = ks_scanner_new(&rec->header, rec->read_order != KS_FILE_ORDER);
	ks_scanner_add_source(rec->scanner, source, rec->container.data_end);
	if (!rec->container.is_pipe)
		KS_TRY(add_parts(rec, err));
	/*
	 * A pipe gets no thread: one blocked in read() could not be stopped, and the writer already
	 * runs in parallel.
	 */
	rec->ahead =
		ks_readahead_new(rec->scanner, source->seekable && !source->memory &&
						       rec->stats.bytes_total > KS_BLOCK_BYTES &&
						       ks_thread_count() > 1);
	ks_header_link(&rec->header);

	const struct ks_block *block;

	do
		block = ks_recording_load_block(rec);
	while (block && !block->has_sample && rec->order.held < rec->order.window / 16);
	rec->first_samples = block;

	if (!rec->header.attrs.list.len)
		return ks_fail(err, -EBADMSG, "%s: it describes no events (%s); record it again",
			       rec->name, rec->damage.code ? rec->damage.msg : "it ends too soon");
	return 0;
}

static struct ks_recording *new_recording(const char *name, enum ks_read_order order)
{
	struct ks_recording *rec = KS_NEW(struct ks_recording);

	rec->name = ks_strdup(name);
	rec->read_order = order;
	return rec;
}

int ks_recording_open(const char *given, enum ks_read_order order, struct ks_recording **out,
		      struct ks_error *err)
{
	KS_AUTO_FREE char *path = NULL;

	KS_TRY(ks_recording_locate(given, &path, err));

	bool is_stdin = !strcmp(path, "-");
	KS_AUTO(ks_recording) rec = new_recording(is_stdin ? "standard input" : path, order);
	struct ks_source source;
	struct stat st;
	bool is_folder = !is_stdin && !stat(path, &st) && S_ISDIR(st.st_mode);
	KS_AUTO_FREE char *main_path = ks_format("%s%s", path, is_folder ? "/data" : "");

	KS_TRY(open_source(rec, main_path, &source, err));
	rec->folder = is_folder ? ks_strdup(path) : NULL;
	KS_TRY(start(rec, &source, err));
	*out = KS_TAKE(rec);
	return 0;
}

int ks_recording_await_end(struct ks_recording *rec, struct ks_error *err)
{
	if (rec->whole.seekable || rec->is_live)
		return 0;

	struct ks_source rest = { .fd = rec->fds.items[0], .end = KS_SOURCE_UNBOUNDED };
	KS_AUTO_CLOSE int fd = -1;

	if (ks_spool(&rest, (struct ks_span){ 0 }, &fd, NULL, err))
		return ks_error_prefix(err, "%s", rec->name);
	/* The scanner reads on from the same descriptor. */
	if (lseek(fd, 0, SEEK_SET) || dup3(fd, rec->fds.items[0], O_CLOEXEC) < 0)
		return ks_fail(err, ks_errno(), "cannot read the copy of %s: %m", rec->name);
	return 0;
}

bool ks_recording_can_reopen(const struct ks_recording *rec)
{
	return rec->whole.seekable;
}

uint64_t ks_recording_written_ns(const struct ks_recording *rec)
{
	struct stat st;

	if (!rec->fds.len || fstat(rec->fds.items[0], &st) || !S_ISREG(st.st_mode))
		return 0;
	return (uint64_t)st.st_mtim.tv_sec * KS_NS_PER_S + (uint64_t)st.st_mtim.tv_nsec;
}

bool ks_recording_is_at_end(const struct ks_recording *rec)
{
	return rec->at_end && !rec->pick_count && !rec->order.held;
}

int ks_recording_reopen(const struct ks_recording *rec, struct ks_recording **out,
			struct ks_error *err)
{
	if (!ks_recording_can_reopen(rec))
		return ks_fail(err, -ESPIPE, "%s can be read only once", rec->name);

	KS_AUTO(ks_recording) again = new_recording(rec->name, KS_TIME_ORDER);
	struct ks_source source = rec->whole;

	again->folder = rec->folder ? ks_strdup(rec->folder) : NULL;
	again->stats.bytes_total = source.end;
	KS_TRY(start(again, &source, err));
	*out = KS_TAKE(again);
	return 0;
}

int ks_recording_open_memory(struct ks_span data, enum ks_read_order order,
			     struct ks_recording **out, struct ks_error *err)
{
	KS_AUTO(ks_recording) rec = new_recording("memory", order);
	struct ks_source source = { .memory = data.data, .seekable = true, .end = data.len };

	KS_TRY(start(rec, &source, err));
	*out = KS_TAKE(rec);
	return 0;
}

int ks_recording_open_live(ks_read_fn *read, void *context, struct ks_recording **out,
			   struct ks_error *err)
{
	KS_AUTO(ks_recording) rec = new_recording("live events", KS_TIME_ORDER);
	struct ks_source source = { .read = read, .context = context, .end = KS_SOURCE_UNBOUNDED };

	KS_TRY(start(rec, &source, err));
	*out = KS_TAKE(rec);
	return 0;
}

void ks_recording_peek(struct ks_recording *rec, ks_peek_fn *visit, void *context)
{
	const struct ks_attrs *attrs = &rec->header.attrs;
	const struct ks_block *block = KS_TAKE(rec->first_samples);

	for (int left = PEEK_BLOCKS; block; block = --left ? ks_recording_load_block(rec) : NULL) {
		for (uint32_t i = 0; i < block->entry_count; i++) {
			const struct ks_entry *entry = &block->entries[i];
			struct ks_span record = { block->data + entry->offset, entry->size };
			struct ks_event ev;

			if (entry->attr < attrs->list.len &&
			    ks_load_u32(record.data, rec->header.swap) == PERF_RECORD_SAMPLE &&
			    ks_sample_decode(&ev, record, attrs->list.items[entry->attr],
					     rec->header.swap, false))
				visit(context, &ev);
		}
	}
}

void ks_recording_add_format(struct ks_recording *rec, const char *system, const char *text)
{
	ks_tracepoints_add(&rec->header.tracepoints, system,
			   (struct ks_span){ (const uint8_t *)text, strlen(text) },
			   rec->header.swap);
	ks_header_link(&rec->header);
}
