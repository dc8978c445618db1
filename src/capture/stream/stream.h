/*
 * stream.h - where captured records go: to a sink, if there is one, and always back into a session
 * of our own. An observer of that session sees just what a later report would, two rounds late.
 */
#pragma once
#include "capture/stream/sink.h"
#include "capture/stream/symbol_log.h"
#include "machine/session.h"
#include "machine/sweep.h"

struct ks_stream;

/* @header has its events and features. It, @notes and @symbols' strings must outlive *out. */
KS_MUST_CHECK int ks_stream_open(struct ks_header *header, const struct ks_symbol_options *symbols,
				 struct ks_notes *notes, struct ks_stream **out,
				 struct ks_error *err);
void ks_stream_free(struct ks_stream *stream);

/*
 * Begins a new recording in @sink, which the stream takes over even if this fails. Any earlier one
 * must have ended. Every name will be written again on its next use.
 */
KS_MUST_CHECK int ks_stream_set_sink(struct ks_stream *stream, struct ks_sink sink,
				     struct ks_error *err);

/* Has every name written again on its next use, to the same sink. */
void ks_stream_forget_names(struct ks_stream *stream);

/* Writes one round to the sink alone: the preamble of a sink that was set in mid-stream. */
KS_MUST_CHECK int ks_stream_write(struct ks_stream *stream, struct ks_span records,
				  struct ks_error *err);

/* Gives the sink a piece of an AUX trace, which the session does not see; see sink.h. */
KS_MUST_CHECK int ks_stream_write_trace(struct ks_stream *stream, const struct ks_span *parts,
					size_t count, struct ks_error *err);

/* Append whole records to this buffer. What an observer appends goes into the next round. */
struct ks_buf *ks_stream_records(struct ks_stream *stream);

/* Samples that need no name and tell of no thread beyond what their round's records do. */
struct ks_repeats {
	struct ks_buf samples;
	uint64_t count;	  /* in all rounds */
	uint64_t last_ns; /* of the latest sample, repeat or not */
};

/*
 * What is appended here goes straight to the sink, which costs a fraction of reading it. Returns
 * NULL if there is no sink, or if something besides the names observes the session.
 */
struct ks_repeats *ks_stream_repeats(struct ks_stream *stream);

/* Returns how many samples have been read or repeated so far. */
uint64_t ks_stream_samples(const struct ks_stream *stream);

/* Writes out what was appended, and gives the observers all that is now known to be in order. */
KS_MUST_CHECK int ks_stream_end_round(struct ks_stream *stream, struct ks_error *err);

/* These give the observers the rest, and complete the recording. Only the first lets more follow.
 */
KS_MUST_CHECK int ks_stream_end_recording(struct ks_stream *stream, struct ks_error *err);
KS_MUST_CHECK int ks_stream_finish(struct ks_stream *stream, struct ks_error *err);

struct ks_session *ks_stream_session(const struct ks_stream *stream);
/* Returns the names of the present recording, or NULL if there is no sink. */
struct ks_symbol_log *ks_stream_symbol_log(const struct ks_stream *stream);
uint64_t ks_stream_chunk_id(const struct ks_stream *stream);
/* Returns the bytes in the present sink, or 0 if there is none. */
uint64_t ks_stream_size(const struct ks_stream *stream);
