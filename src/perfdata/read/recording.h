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
	/* These two are for copying: they also yield payloads, as KS_RECORD_PAYLOAD. */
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
 */
KS_MUST_CHECK int ks_recording_open(const char *path, enum ks_read_order order,
				    struct ks_recording **out, struct ks_error *err);
/* @data must outlive *out. */
KS_MUST_CHECK int ks_recording_open_memory(struct ks_span data, enum ks_read_order order,
					   struct ks_recording **out, struct ks_error *err);
/* A stream in pipe form, whose header is ready to be read. */
KS_MUST_CHECK int ks_recording_open_live(ks_read_fn *read, void *context, struct ks_recording **out,
					 struct ks_error *err);

/* A second handle, at the start; it must not outlive @rec. Fails for a stream. */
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
 * Takes the events that come next as far as they are tracepoints' samples with nothing more to
 * them, which is several times faster. Returns how many, borrowed until the next call of either
 * function. 0 says nothing of the end: the next event is for ks_recording_next().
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
	uint64_t elapsed_ns;		  /* since the watching began */
	bool finished;			  /* this is the last call */
};

typedef void ks_watch_fn(const struct ks_read_progress *progress);

/* Has ks_recording_next() call @watch up to ten times a second. NULL ends that. */
void ks_recording_watch(struct ks_recording *rec, ks_watch_fn *watch);

/* Why not all of the recording can be read, or NULL. Some damage is known only at the end. */
const struct ks_error *ks_recording_damage(const struct ks_recording *rec);

/* Where the last event stands in its file; inside compressed data, a place near it. */
uint64_t ks_recording_offset(const struct ks_recording *rec);

/* These are borrowed for the life of @rec. A pipe can still add to its header. */
const struct ks_header *ks_recording_header(const struct ks_recording *rec);
const struct ks_recording_stats *ks_recording_stats(const struct ks_recording *rec);
/* The path, or "standard input". */
const char *ks_recording_name(const struct ks_recording *rec);
/* NULL unless it is in directory form. */
const char *ks_recording_folder(const struct ks_recording *rec);

/* When its file was last written, since 1970; 0 for a stream. */
uint64_t ks_recording_written_ns(const struct ks_recording *rec);

bool ks_recording_can_reopen(const struct ks_recording *rec);
/* Whether ks_recording_next() has yielded all that there will ever be. */
bool ks_recording_is_at_end(const struct ks_recording *rec);
bool ks_recording_is_pipe(const struct ks_recording *rec);
bool ks_recording_is_live(const struct ks_recording *rec);
