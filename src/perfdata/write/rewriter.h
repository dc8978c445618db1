/*
 * rewriter.h - writes out a recording that is being read, in file or pipe form. What describes the
 * recording moves between header and records as that form requires; all else is copied as it is.
 */
#pragma once
#include "base/notes.h"
#include "perfdata/read/recording.h"

struct ks_rewriter;

/* @input and @notes must outlive the result. */
struct ks_rewriter *ks_rewriter_new(const struct ks_recording *input, struct ks_notes *notes);
void ks_rewriter_free(struct ks_rewriter *rewriter);
KS_DEFINE_AUTO(ks_rewriter)

/* Events added to this list before ks_rewriter_start() replace those of the input. */
struct ks_attrs *ks_rewriter_attrs(struct ks_rewriter *rewriter);

/*
 * Returns a size that holds each of @attrs. perf expects one size of all the events in a file, and
 * refuses one that is larger than its own, so newer fields count only if they are used.
 */
size_t ks_attrs_common_size(const struct ks_attrs *attrs);

/* Appends @attr's bytes to @raw, which is empty, cut or padded to @size. */
void ks_attr_resize(struct ks_buf *raw, const struct ks_attr *attr, size_t size);

/* Replaces a feature of the input with a copy of @data. After the start, a pipe ignores it. */
void ks_rewriter_set_feature(struct ks_rewriter *rewriter, enum ks_feature feature,
			     const struct ks_buf *data);

/* The arguments are those of ks_writer_open(). */
KS_MUST_CHECK int ks_rewriter_start(struct ks_rewriter *rewriter, int fd, const char *name,
				    bool as_pipe, struct ks_error *err);

/* Takes every event of the input, payloads too. @ev->record may have been replaced. */
KS_MUST_CHECK int ks_rewriter_copy(struct ks_rewriter *rewriter, const struct ks_event *ev,
				   struct ks_error *err);

/* Adds whole records, and empties @records. */
KS_MUST_CHECK int ks_rewriter_add(struct ks_rewriter *rewriter, struct ks_buf *records,
				  struct ks_error *err);

/* The output is complete and well formed, even if the input was not. */
KS_MUST_CHECK int ks_rewriter_finish(struct ks_rewriter *rewriter, struct ks_error *err);
