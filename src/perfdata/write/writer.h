/* writer.h - writes one perf.data, in file or pipe form, in its header's byte order. */
#pragma once
#include "perfdata/chunks/header_chunks.h"

struct ks_writer;

/*
 * Writes the start of the recording to @fd, which stays the caller's. The file form needs a
 * descriptor that can seek. @header must outlive *out; @name is for messages, and is copied.
 */
KS_MUST_CHECK int ks_writer_open(int fd, const char *name, bool as_pipe,
				 const struct ks_header *header, struct ks_writer **out,
				 struct ks_error *err);

/* Accepts NULL. Without ks_writer_finish() the recording stays marked as unfinished. */
void ks_writer_free(struct ks_writer *writer);
KS_DEFINE_AUTO(ks_writer)

/* Adds records. They are buffered; a record may be given in pieces. */
KS_MUST_CHECK int ks_writer_put(struct ks_writer *writer, const void *data, size_t size,
				struct ks_error *err);
KS_MUST_CHECK int ks_writer_flush(struct ks_writer *writer, struct ks_error *err);

/* A file gets the header's features as they are now. A pipe got them when it was opened. */
KS_MUST_CHECK int ks_writer_finish(struct ks_writer *writer, struct ks_error *err);

/* Returns the size of the output so far, including what is buffered. */
uint64_t ks_writer_size(const struct ks_writer *writer);

/* Appends what the pipe form begins with: its magic, then events and features as records. */
void ks_pipe_header_encode(struct ks_buf *out, const struct ks_header *header);
