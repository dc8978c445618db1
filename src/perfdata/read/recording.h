/*
 * recording.h - reads one perf.data: a file, a pipe, a directory, or a live stream; compressed or
 * not; in either byte order. Use a handle from one thread at a time.
 */
#pragma once
#include <time.h>

#include "perfdata/format/header.h"
#include "perfdata/read/source.h"

struct ks_recording;

enum ks_read_order {
	KS_TIME_ORDER,
	/* These two orders are for copying: they also yield payloads, as KS_RECORD_PAYLOAD. */
	KS_FILE_ORDER,
	KS_TIME_ORDER_WHOLE,
};

/* Counts of what has been yielded so far. */
struct ks_recording_stats {
	uint64_t records[KS_RECORD_TYPE_LIMIT]; /* by type, after decompression */
	uint64_t other_records;			/* of higher types */
	uint64_t undecoded_samples;		/* also counted by type */
	uint64_t lost_events;
	uint64_t late_events;		  /* could not be put in order */
	uint64_t bytes_read, bytes_total; /* of the file; the total is 0 if unknown */
};

/*
 * The caller owns *out and ends it with ks_recording_free(). "-" is standard input. On return
 * the header holds all that stands before the first sample, whatever the file's form.
 * @given may also be a folder that holds the recording; see locate.h.
 */
KS_MUST_CHECK int ks_recording_open(const char *given, enum ks_read_order order,
				    struct ks_recording **out, struct ks_error *err);
/* @data must outlive *out. */
KS_MUST_CHECK int ks_recording_open_memory(struct ks_span data, enum ks_read_order order,
					   struct ks_recording **out, struct ks_error *err);
/* Opens a live stream in pipe form. @read must be able to deliver the header at once. */
KS_MUST_CHECK int ks_recording_open_live(ks_read_fn *read, void *context, struct ks_recording **out,
					 struct ks_error *err);

/* Waits until the writer of a pipe has finished, and keeps what it wrote in a temporary file. */
KS_MUST_CHECK int ks_recording_await_end(struct ks_recording *rec, struct ks_error *err);

/* Opens a second handle at the start, which must not outlive @rec. Fails for a stream. */
KS_MUST_CHECK int ks_recording_reopen(const struct ks_recording *rec, struct ks_recording **out,
				      struct ks_error *err);

/* Accepts NULL. Everything borrowed from @rec dies with it. */
void ks_recording_free(struct ks_recording *rec);
KS_DEFINE_AUTO(ks_recording)

typedef void ks_peek_fn(void *context, const struct ks_event *sample);

/*
 * Shows the first megabytes of samples, in the file's order, and leaves them to be read. Call it
 * once, before ks_recording_next(); what they point to is valid until then.
 */
void ks_recording_peek(struct ks_recording *rec, ks_peek_fn *visit, void *context);

/* Supplies a tracepoint's format that the recording lacks, as tracefs would word it. */
void ks_recording_add_format(struct ks_recording *rec, const char *system, const char *text);

/*
 * Yields the next event, borrowed until the next call; or NULL at the end, and when a live stream
 * has no more for now. Reading never fails: what goes wrong is damage.
 */
const struct ks_event *ks_recording_next(struct ks_recording *rec);

/*
 * Takes the following events for as long as they are plain tracepoint samples, several times faster
 * than ks_recording_next(). Returns their number; they are valid until the next call of either
 * function. 0 does not mean the end, only that ks_recording_next() must take the next event.
 */
size_t ks_recording_next_hits(struct ks_recording *rec, const struct ks_hit **out);

/*
 * From now on a sample that carries its group's counters is yielded once for each counter that
 * moved, as a sample of that event. It has no effect in the orders that are for copying.
 */
void ks_recording_split_groups(struct ks_recording *rec);
/* Likewise, a sample whose user call chain follows later is yielded only then, and with it. */
void ks_recording_join_chains(struct ks_recording *rec);

/* Frees the buffers that are not in use at present. */
void ks_recording_trim(struct ks_recording *rec);

struct ks_read_progress {
	uint64_t bytes_read, bytes_total; /* as in the stats */
	uint64_t elapsed_ns;		  /* since ks_recording_watch() */
	bool finished;			  /* this is the last call */
};

typedef void ks_watch_fn(const struct ks_read_progress *progress);

/* Makes ks_recording_next() report progress up to ten times a second. NULL turns that off. */
void ks_recording_watch(struct ks_recording *rec, ks_watch_fn *watch);

/* Returns why part of the recording is unreadable, or NULL. Some damage shows only at the end. */
const struct ks_error *ks_recording_damage(const struct ks_recording *rec);

/* Returns the file offset of the last event, which is approximate inside compressed data. */
uint64_t ks_recording_offset(const struct ks_recording *rec);

/* These are borrowed for the life of @rec. A pipe can still add to its header. */
const struct ks_header *ks_recording_header(const struct ks_recording *rec);
const struct ks_recording_stats *ks_recording_stats(const struct ks_recording *rec);
/* Returns the path, or "standard input". */
const char *ks_recording_name(const struct ks_recording *rec);
/* Returns the folder of a recording in directory form, and otherwise NULL. */
const char *ks_recording_folder(const struct ks_recording *rec);

/* Returns the file's modification time since 1970, or 0 for a stream. */
uint64_t ks_recording_written_ns(const struct ks_recording *rec);

bool ks_recording_can_reopen(const struct ks_recording *rec);
/* Returns whether ks_recording_next() has yielded the last event. */
bool ks_recording_is_at_end(const struct ks_recording *rec);
bool ks_recording_is_pipe(const struct ks_recording *rec);
bool ks_recording_is_live(const struct ks_recording *rec);
