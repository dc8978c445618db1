/*
 * stream.h - where captured records go: into a recording, if one is wanted, and always back into
 * a session of our own. So whatever watches them live sees just what a later report would.
 */
#pragma once
#include "capture/record/symbol_keeper.h"
#include "machine/session.h"
#include "machine/sweep.h"

struct ks_stream;

/* @header has its events and features. It, @notes and @symbols' strings must outlive *out. */
KS_MUST_CHECK int ks_stream_open(struct ks_header *header, const struct ks_symbol_options *symbols,
				 struct ks_notes *notes, struct ks_stream **out,
				 struct ks_error *err);
void ks_stream_free(struct ks_stream *stream);

/*
 * Also writes the stream to @fd, which stays the caller's; compressed unless @compression_level is
 * 0. @name is for messages. Call it before any round.
 */
KS_MUST_CHECK int ks_stream_keep(struct ks_stream *stream, int fd, const char *name, bool as_pipe,
				 int compression_level, struct ks_error *err);

void ks_stream_observe(struct ks_stream *stream, struct ks_observer observer);

/* Append whole records to this. An observer may, too: they go into the next round. */
struct ks_buf *ks_stream_records(struct ks_stream *stream);

/* Writes out what was appended, and shows observers all that is now known to be in order. */
KS_MUST_CHECK int ks_stream_end_round(struct ks_stream *stream, struct ks_error *err);

/* Shows observers the rest, and completes the recording. */
KS_MUST_CHECK int ks_stream_finish(struct ks_stream *stream, struct ks_error *err);

struct ks_session *ks_stream_session(const struct ks_stream *stream);
/* NULL unless the stream is kept. */
struct ks_symbol_keeper *ks_stream_symbol_keeper(const struct ks_stream *stream);
/* The id that a chunk has to carry. */
uint64_t ks_stream_chunk_id(const struct ks_stream *stream);
/* Of the recording so far. */
uint64_t ks_stream_size(const struct ks_stream *stream);
