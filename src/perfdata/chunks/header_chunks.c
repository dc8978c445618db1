#include "perfdata/chunks/header_chunks.h"

#include "perfdata/chunks/trigger_chunks.h"

void ks_feature_chunks_encode(struct ks_buf *out, uint64_t id, uint32_t feature,
			      struct ks_span data)
{
	for (size_t offset = 0; offset < data.len;) {
		size_t size = KS_MIN(data.len - offset, KS_MAX_CHUNK_BYTES - 16);
		size_t start = ks_chunk_begin(out, KS_CHUNK_FEATURE, id, 0);

		ks_buf_u32(out, feature);
		ks_buf_u32(out, (uint32_t)data.len);
		ks_buf_u32(out, (uint32_t)offset);
		ks_buf_u32(out, (uint32_t)size);
		ks_buf_put(out, data.data + offset, size);
		ks_encode_end(out, start, NULL);
		offset += size;
	}
}

void ks_begin_chunks_encode(struct ks_buf *out, const struct ks_header *header, uint64_t id,
			    bool copy_features)
{
	size_t start = ks_chunk_begin(out, KS_CHUNK_BEGIN, id, 0);

	ks_buf_u32(out, KS_FORMAT_VERSION);
	ks_encode_end(out, start, NULL);
	/* A feature that is too large for a FEATURE record is always copied, for pipes. */
	for (uint32_t feature = 0; feature < KS_MAX_FEATURES; feature++)
		if (copy_features || (feature >= KS_FEATURE_HOSTNAME &&
				      header->features[feature].len > KS_MAX_CHUNK_BYTES))
			ks_feature_chunks_encode(out, id, feature, header->features[feature]);
}

/* A copy counts only where the feature itself is missing, as in an unfinished file. */
static int apply_feature_copy(struct ks_header *header, struct ks_cursor *body,
			      struct ks_error *err)
{
	struct ks_buf *copy = &header->feature_copy;
	uint32_t feature = ks_cursor_u32(body), total = ks_cursor_u32(body);
	uint32_t offset = ks_cursor_u32(body);
	struct ks_cursor part = ks_cursor_part(body, ks_cursor_u32(body));

	if (!offset)
		copy->len = 0;
	if (offset != copy->len || offset + part.len > total || total > KS_MAX_FEATURE_BYTES)
		ks_cursor_give_up(body);
	KS_TRY(ks_cursor_check(body, "the copy of a header feature", err));

	ks_buf_put(copy, part.data, part.len);
	if (copy->len < total || feature >= KS_MAX_FEATURES || header->features[feature].data)
		return 0;
	return ks_header_set_feature(header, feature, (struct ks_span){ copy->items, total }, err);
}

static int add_trigger(struct ks_header *header, struct ks_cursor *body, struct ks_error *err)
{
	struct ks_trigger trigger = ks_trigger_get(body);

	KS_TRY(ks_cursor_check(body, "a dump's trigger", err));
	if (trigger.kind >= KS_TRIGGER_KINDS || header->triggers.len == KS_MAX_TRIGGERS)
		return 0;
	trigger.vm = ks_arena_strdup(&header->arena, trigger.vm);
	KS_VEC_PUSH(&header->triggers, trigger);
	return 0;
}

int ks_header_apply_chunk(struct ks_header *header, struct ks_span record, struct ks_error *err)
{
	uint64_t time_ns;
	struct ks_chunk chunk = ks_chunk_of_record(record, header->swap, &time_ns);
	struct ks_cursor body = ks_cursor_over(chunk.body.data, chunk.body.len, header->swap);

	if (chunk.kind == KS_CHUNK_BEGIN)
		header->format_version = ks_cursor_u32(&body);
	if (chunk.kind == KS_CHUNK_END)
		header->has_end_chunk = true;
	if (chunk.kind == KS_CHUNK_CLOCK && !header->first_mark.wall_ns) {
		struct ks_clock_chunk mark = ks_clock_chunk_get(&body);

		header->first_mark = (struct ks_clock_pair){ mark.time_ns, mark.wall_ns };
	}
	if (chunk.kind == KS_CHUNK_TRIGGER)
		return add_trigger(header, &body, err);
	return chunk.kind == KS_CHUNK_FEATURE ? apply_feature_copy(header, &body, err) : 0;
}
