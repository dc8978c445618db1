/* encode.h - making records. Each call appends to a buffer, in that buffer's byte order. */
#pragma once
#include "base/buf.h"
#include "perfdata/format/event.h"

/* The sample_id fields, which form the trailer of every kernel record but a sample. */
struct ks_sample_id {
	const struct ks_attr *attr; /* gives the layout; NULL for no trailer */
	uint64_t time_ns, id;
	int32_t pid, tid, cpu;
};

/* Returns the record's start, for ks_encode_end(). */
size_t ks_encode_begin(struct ks_buf *out, uint32_t type, uint16_t misc);
/* Pads the record, and adds its trailer if @stamp is not NULL. It must fit in 64 KiB. */
void ks_encode_end(struct ks_buf *out, size_t start, const struct ks_sample_id *stamp);

/* Appends a record that has no body, such as FINISHED_ROUND. */
void ks_encode_mark(struct ks_buf *out, uint32_t type);

/* @type is PERF_RECORD_MMAP or PERF_RECORD_MMAP2. Only the latter holds a build-id. */
void ks_encode_mmap(struct ks_buf *out, uint32_t type, uint16_t misc, const struct ks_mmap *mmap,
		    const struct ks_sample_id *stamp);
/* @type is PERF_RECORD_COMM, PERF_RECORD_FORK or PERF_RECORD_EXIT. */
void ks_encode_task(struct ks_buf *out, uint32_t type, uint16_t misc, const struct ks_task *task,
		    const struct ks_sample_id *stamp);
/* The encoding serves both as a BUILD_ID record and as an entry of the BUILD_ID feature. */
void ks_encode_file_id(struct ks_buf *out, const struct ks_file_id *file);

/* Writes the fields up to PERF_SAMPLE_RAW that @stamp's attr selects, then @sample->rest. */
void ks_encode_sample(struct ks_buf *out, uint16_t misc, const struct ks_sample *sample,
		      const struct ks_sample_id *stamp);

/* Removes the records for which @keep returns false. @records is trusted to be well formed. */
void ks_filter_records(struct ks_buf *records, bool (*keep)(void *context, struct ks_span record),
		       void *context);
