/* header_chunks.h - the chunks that describe the recording itself, such as BEGIN and FEATURE. */
#pragma once
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/header.h"

/*
 * Appends the BEGIN chunk. With @copy_features it is followed by a copy of each feature, which
 * lets a file be read whose end is never written. @id is any event's.
 */
void ks_begin_chunks_encode(struct ks_buf *out, const struct ks_header *header, uint64_t id,
			    bool copy_features);

/* Appends the FEATURE chunks that hold a copy of one feature. @id is any event's. */
void ks_feature_chunks_encode(struct ks_buf *out, uint64_t id, uint32_t feature,
			      struct ks_span data);

/* Updates @header from @record, an EVENT_UPDATE, if that is one of these chunks. */
KS_MUST_CHECK int ks_header_apply_chunk(struct ks_header *header, struct ks_span record,
					struct ks_error *err);
