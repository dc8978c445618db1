#include "perfdata/recording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/parallel.h"
#include "perfdata/container.h"
#include "perfdata/counters.h"
#include "perfdata/deferred.h"
#include "perfdata/folder.h"
#include "perfdata/order.h"
#include "perfdata/readahead.h"
#include "perfdata/sample.h"

#define PICK_BATCH 512
#define PREFETCH_DISTANCE 12
#define WATCH_INTERVAL_NS (100 * KS_NS_PER_MS)

/* Two rounds of a large host fit. It only comes into play for a file without rounds. */
#define WINDOW_BYTES ((size_t)1 << 30)
/* The files of a directory have no rounds, but each is nearly in order. */
#define WINDOW_BYTES_PER_PART ((size_t)16 << 20)

struct ks_recording {
	size_t next_pick, pick_count;
	size_t plain_end; /* @pick_count, or 0 while something else is to be yielded first */
	struct ks_event event;
	struct ks_pick picks[PICK_BATCH + PREFETCH_DISTANCE];
	enum ks_read_order read_order;
	bool at_end, is_live, splits_groups, joins_chains, may_have_pending;
	struct ks_splitter splitter;
	struct ks_deferred deferred;

	struct ks_header header;
	struct ks_recording_stats stats;
	uint64_t lost_in_rings, lost_by_event, lost_in_hardware;
	struct ks_error damage;
	struct ks_buf tracing_data;
	uint64_t tracing_data_left;

	char *name, *folder;
	struct ks_container container;
	struct ks_ints fds;
	struct ks_scanner *scanner;
	struct ks_readahead *ahead;
	struct ks_order order;

	ks_watch_fn *watch;
	uint64_t watched_since_ns, watched_last_ns;
};

static void tell_watcher(struct ks_recording *rec, bool finished)
{
	if (!rec->watch)
		return;

	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!finished && now_ns - rec->watched_last_ns < WATCH_INTERVAL_NS)
		return;
	rec->watched_last_ns = now_ns;
	rec->watch(&(struct ks_read_progress){ rec->stats.bytes_read, rec->stats.bytes_total,
					       now_ns - rec->watched_since_ns, finished });
	if (finished)
		rec->watch = NULL;
}

void ks_recording_watch(struct ks_recording *rec, ks_watch_fn *watch)
{
	tell_watcher(rec, true);
	rec->watch = watch;
	rec->watched_since_ns = ks_clock_ns(CLOCK_MONOTONIC);
}

void ks_recording_free(struct ks_recording *rec)
{
	if (!rec)
		return;
	tell_watcher(rec, true);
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

static uint64_t offset_of(struct ks_pick pick)
{
	return pick.block->offset + (pick.block->inflated ? 0 : pick.entry->offset);
}

static struct ks_span record_of(struct ks_pick pick)
{
	return (struct ks_span){ pick.record, pick.entry->size };
}

static void note_damage(struct ks_recording *rec, const struct ks_error *err, uint64_t offset)
{
	if (rec->damage.code)
		return;
	rec->damage = *err;
	rec->damage.offset = offset;
}

static int take_description(struct ks_recording *rec, struct ks_pick pick, struct ks_error *err)
{
	struct ks_span record = record_of(pick);
	struct ks_buf *data = &rec->tracing_data;
	bool swap = rec->header.swap;

	if (pick.entry->attr == KS_ENTRY_PAYLOAD) {
		if (!rec->tracing_data_left)
			return 0;
		ks_buf_put(data, record.data, record.len);
		rec->tracing_data_left -= record.len;
		if (rec->tracing_data_left)
			return 0;
		return ks_header_set_feature(&rec->header, KS_FEATURE_TRACING_DATA,
					     (struct ks_span){ data->items, data->len }, err);
	}
	if (ks_load_u32(record.data, swap) != KS_RECORD_TRACING_DATA)
		return ks_header_apply(&rec->header, record, err);

	uint64_t size = ks_record_payload_size(KS_RECORD_TRACING_DATA, record, swap);

	if (size > KS_MAX_FEATURE_BYTES)
		return ks_fail(err, -E2BIG, "the tracepoint formats claim %" PRIu64 " bytes", size);
	data->len = 0;
	rec->tracing_data_left = size;
	return 0;
}

static void reach_end(struct ks_recording *rec)
{
	const struct ks_error *cut = ks_scanner_damage(rec->scanner);

	rec->at_end = true;
	ks_order_flush(&rec->order);
	/* An unfinished or cut file tends to end in mid-record, and has told its cause. */
	if (cut->code && rec->container.data_end != KS_SOURCE_UNBOUNDED)
		rec->damage = *cut;
	else if (cut->code)
		note_damage(rec, cut, cut->offset);
	else if (rec->header.format_version && !rec->header.has_end_chunk && !rec->damage.code)
		ks_error_set(&rec->damage, -EBADMSG, KS_NO_OFFSET,
			     "the recorder did not finish it");
}

/* Hands one more block to the ordering. Returns it, or NULL if there is none now. */
static const struct ks_block *admit(struct ks_recording *rec)
{
	struct ks_block *block;
	int ret = ks_readahead_take(rec->ahead, &block);

	if (!ret)
		reach_end(rec);
	if (ret <= 0)
		return NULL;

	/* The header learns at once, so that every event which the block names is known. */
	KS_VEC_FOR_EACH(index, &block->descriptions) {
		struct ks_pick pick = ks_pick_of(block, &block->entries[*index]);
		struct ks_error err;

		if (take_description(rec, pick, &err))
			note_damage(rec, &err, offset_of(pick));
	}
	if (block->descriptions.len)
		ks_header_link(&rec->header);
	rec->stats.bytes_read = block->bytes_read;
	tell_watcher(rec, false);
	ks_order_add(&rec->order, block);
	rec->stats.late_events = rec->order.late;
	return block;
}

/* Another core wrote the record. Asked for one by one, they arrive while the analysis works. */
static inline void prefetch(struct ks_pick pick)
{
	__builtin_prefetch(pick.record);
	__builtin_prefetch(pick.record + 64);
}

static KS_NOINLINE bool pick_more(struct ks_recording *rec)
{
	rec->next_pick = 0;
	while (!(rec->pick_count = ks_order_pick(&rec->order, rec->picks, PICK_BATCH))) {
		for (struct ks_block *spent; (spent = ks_order_take_spent(&rec->order));)
			ks_readahead_give_back(rec->ahead, spent);
		if (rec->at_end || (!admit(rec) && !rec->at_end))
			return false;
	}
	for (size_t i = 0; i < PREFETCH_DISTANCE; i++)
		prefetch(rec->picks[i]);
	return true;
}

/*
 * A full ring is reported twice from Linux 6.0 on: by LOST records as it happens, and by a total
 * for each event, which the tool adds without a time. Only the total covers the last moments.
 */
static void count_lost(struct ks_recording *rec, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_LOST)
		rec->lost_in_rings += ev->lost;
	else if (ev->misc & KS_MISC_LOST_SAMPLES_BPF)
		return;
	else if (ev->time_ns)
		rec->lost_in_hardware += ev->lost;
	else
		rec->lost_by_event += ev->lost;
	rec->stats.lost_events =
		KS_MAX(rec->lost_in_rings, rec->lost_by_event) + rec->lost_in_hardware;
}

/* Returns false for what is not to be yielded. */
static KS_NOINLINE bool decode_any(struct ks_recording *rec, struct ks_pick pick,
				   struct ks_event *ev)
{
	const struct ks_attrs *attrs = &rec->header.attrs;
	struct ks_span record = record_of(pick);
	uint16_t index = pick.entry->attr;
	bool swap = rec->header.swap;
	struct ks_error err;

	if (index == KS_ENTRY_PAYLOAD) {
		*ev = (struct ks_event){ .type = KS_RECORD_PAYLOAD,
					 .swap = swap,
					 .record = record };
		return rec->read_order != KS_TIME_ORDER;
	}

	uint32_t type = ks_load_u32(record.data, swap);

	if (type < KS_RECORD_TYPE_LIMIT)
		rec->stats.records[type]++;
	else
		rec->stats.other_records++;
	if (ks_event_decode(ev, record, index < attrs->list.len ? attrs->list.items[index] : NULL,
			    swap, &err)) {
		ev->type = KS_RECORD_UNDECODED;
		rec->stats.undecoded++;
		rec->stats.undecoded_samples += type == PERF_RECORD_SAMPLE;
		note_damage(rec, &err, offset_of(pick));
	}
	if (ev->type == PERF_RECORD_LOST || ev->type == PERF_RECORD_LOST_SAMPLES)
		count_lost(rec, ev);
	return true;
}

/* Nearly every record is a sample in our own byte order. */
static KS_ALWAYS_INLINE bool decode_if_plain(struct ks_recording *rec)
{
	const struct ks_attrs *attrs = &rec->header.attrs;
	const struct ks_pick *pick = &rec->picks[rec->next_pick];
	uint16_t index = pick->entry->attr;

	prefetch(pick[PREFETCH_DISTANCE]);
	if (KS_UNLIKELY(index >= attrs->list.len ||
			ks_load_u32(pick->record, false) != PERF_RECORD_SAMPLE ||
			!ks_sample_decode(&rec->event, record_of(*pick), attrs->list.items[index],
					  false, true)))
		return false;
	rec->stats.records[PERF_RECORD_SAMPLE]++;
	rec->next_pick++;
	return true;
}

/* Returns @ev, unless it is to be yielded in parts. */
static const struct ks_event *unless_split(struct ks_recording *rec, const struct ks_event *ev)
{
	if (!rec->splits_groups || !ks_sample_splits(ev))
		return ev;
	ks_splitter_start(&rec->splitter, ev);
	return NULL;
}

/* What is left to yield of records that have been read already. */
static const struct ks_event *next_pending(struct ks_recording *rec)
{
	const struct ks_event *ev;

	while (!(ev = ks_splitter_next(&rec->splitter, &rec->header.attrs)) &&
	       (ev = ks_deferred_next(&rec->deferred)))
		if (unless_split(rec, ev))
			break;
	return ev;
}

static KS_NOINLINE const struct ks_event *decode_more(struct ks_recording *rec)
{
	struct ks_event *ev = &rec->event;

	rec->plain_end = 0;
	for (;;) {
		const struct ks_event *pending = rec->may_have_pending ? next_pending(rec) : NULL;

		if (pending)
			return pending;
		rec->may_have_pending = false;
		if (rec->next_pick == rec->pick_count && !pick_more(rec)) {
			rec->may_have_pending = rec->at_end && ks_deferred_flush(&rec->deferred);
			if (rec->may_have_pending)
				continue;
			tell_watcher(rec, rec->at_end);
			return NULL;
		}
		if (!rec->header.swap && decode_if_plain(rec)) {
			rec->plain_end = rec->pick_count;
			return ev;
		}
		if (!decode_any(rec, rec->picks[rec->next_pick++], ev))
			continue;
		rec->may_have_pending = true;
		if (!(rec->joins_chains && ks_deferred_take(&rec->deferred, ev)) &&
		    unless_split(rec, ev))
			return ev;
	}
}

void ks_recording_split_groups(struct ks_recording *rec)
{
	rec->splits_groups = rec->read_order == KS_TIME_ORDER;
}

void ks_recording_join_chains(struct ks_recording *rec)
{
	rec->joins_chains = rec->read_order == KS_TIME_ORDER;
}

const struct ks_event *ks_recording_next(struct ks_recording *rec)
{
	if (KS_LIKELY(rec->next_pick < rec->plain_end && decode_if_plain(rec)))
		return &rec->event;
	return decode_more(rec);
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
	int ret = ks_container_read(&rec->container, source, &rec->header, err);

	if (rec->container.spool_fd >= 0)
		KS_VEC_PUSH(&rec->fds, rec->container.spool_fd);
	if (ret)
		return ks_error_prefix(err, "%s", rec->name);

	rec->is_live = source->read;
	rec->damage = rec->container.damage;
	rec->order.window = WINDOW_BYTES;
	rec->scanner = ks_scanner_new(&rec->header, rec->read_order != KS_FILE_ORDER);
	ks_scanner_add_source(rec->scanner, source, rec->container.data_end);
	if (!rec->container.is_pipe)
		KS_TRY(add_parts(rec, err));
	/* A thread that waits on a pipe could not be stopped; and its writer runs beside us. */
	rec->ahead =
		ks_readahead_new(rec->scanner, source->seekable && !source->memory &&
						       rec->stats.bytes_total > KS_BLOCK_BYTES &&
						       ks_thread_count() > 1);
	ks_header_link(&rec->header);

	const struct ks_block *block;

	do
		block = admit(rec);
	while (block && !block->has_sample && rec->order.held < rec->order.window / 16);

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

int ks_recording_open(const char *path, enum ks_read_order order, struct ks_recording **out,
		      struct ks_error *err)
{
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

const struct ks_error *ks_recording_damage(const struct ks_recording *rec)
{
	return rec->damage.code ? &rec->damage : NULL;
}

uint64_t ks_recording_offset(const struct ks_recording *rec)
{
	return rec->next_pick ? offset_of(rec->picks[rec->next_pick - 1]) : KS_NO_OFFSET;
}

const struct ks_header *ks_recording_header(const struct ks_recording *rec)
{
	return &rec->header;
}

const struct ks_recording_stats *ks_recording_stats(const struct ks_recording *rec)
{
	return &rec->stats;
}

const char *ks_recording_name(const struct ks_recording *rec)
{
	return rec->name;
}

bool ks_recording_is_pipe(const struct ks_recording *rec)
{
	return rec->container.is_pipe;
}

bool ks_recording_is_live(const struct ks_recording *rec)
{
	return rec->is_live;
}

const char *ks_recording_folder(const struct ks_recording *rec)
{
	return rec->folder;
}
