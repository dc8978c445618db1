#include "perfdata/write/rewriter.h"

#include "perfdata/write/writebehind.h"

/* From this feature on, a FEATURE record stops perf 6.1. */
#define FIRST_NEW_FEATURE KS_FEATURE_CPU_DOMAIN_INFO

struct ks_rewriter {
	const struct ks_header *input;
	bool from_pipe, as_pipe;
	bool keeps_descriptions; /* ATTR, FEATURE and TRACING_DATA stay records */
	struct ks_notes *notes;

	struct ks_header header;
	struct ks_span own_features[KS_MAX_FEATURES];
	size_t attr_records_left; /* ATTR records to drop, as the output's header has them */
	struct ks_writer *writer;
	struct ks_writebehind output;

	/*
	 * A record is held until its payload is whole, so that a cut input leaves no partial one.
	 */
	struct ks_buf held;
	uint64_t payload_left;
	bool wants_held;

	struct ks_buf aux_index; /* the offset and size of each AUXTRACE record */
	struct ks_buf end_chunk;
};

struct ks_rewriter *ks_rewriter_new(const struct ks_recording *input, struct ks_notes *notes)
{
	struct ks_rewriter *rewriter = KS_NEW(struct ks_rewriter);

	rewriter->input = ks_recording_header(input);
	rewriter->from_pipe = ks_recording_is_pipe(input);
	rewriter->notes = notes;
	rewriter->header.swap = rewriter->input->swap;
	rewriter->aux_index.swap = rewriter->end_chunk.swap = rewriter->input->swap;
	return rewriter;
}

void ks_rewriter_free(struct ks_rewriter *rewriter)
{
	if (!rewriter)
		return;
	ks_writebehind_fini(&rewriter->output);
	ks_writer_free(rewriter->writer);
	ks_header_fini(&rewriter->header);
	ks_buf_fini(&rewriter->held);
	ks_buf_fini(&rewriter->aux_index);
	ks_buf_fini(&rewriter->end_chunk);
	free(rewriter);
}

struct ks_attrs *ks_rewriter_attrs(struct ks_rewriter *rewriter)
{
	return &rewriter->header.attrs;
}

void ks_rewriter_set_feature(struct ks_rewriter *rewriter, enum ks_feature feature,
			     const struct ks_buf *data)
{
	rewriter->own_features[feature] =
		(struct ks_span){ ks_arena_copy(&rewriter->header.arena, data->items, data->len),
				  data->len };
}

size_t ks_attrs_common_size(const struct ks_attrs *attrs)
{
	size_t common = 0;

	KS_VEC_FOR_EACH(attr, &attrs->list) {
		size_t size = (*attr)->raw.len;

		while (size > PERF_ATTR_SIZE_VER7 && !(*attr)->raw.data[size - 1])
			size--;
		common = KS_MAX(common, KS_ALIGN_UP(size, 8));
	}
	return common;
}

void ks_attr_resize(struct ks_buf *raw, const struct ks_attr *attr, size_t size)
{
	memcpy(ks_buf_zeroes(raw, size), attr->raw.data, KS_MIN(size, attr->raw.len));
	ks_store_u32(raw->items + offsetof(struct perf_event_attr, size), (uint32_t)size,
		     raw->swap);
}

static int copy_attrs(struct ks_rewriter *rewriter, struct ks_error *err)
{
	const struct ks_attrs *from = &rewriter->input->attrs;
	struct ks_attrs *to = &rewriter->header.attrs;
	size_t size = ks_attrs_common_size(from);

	KS_VEC_FOR_EACH(attr, &from->list) {
		KS_SCOPED(ks_buf) raw = { .swap = rewriter->header.swap };

		if (rewriter->from_pipe)
			ks_attr_resize(&raw, *attr, size);
		else
			ks_buf_put(&raw, (*attr)->raw.data, (*attr)->raw.len);
		KS_TRY(ks_attrs_add_raw(to, ks_cursor_over(raw.items, raw.len, raw.swap),
					ks_cursor_over(NULL, 0, false), err));
		KS_VEC_FOR_EACH(id, &(*attr)->ids)
			ks_attrs_add_id(to, to->list.items[to->list.len - 1], *id);
	}
	return 0;
}

static void gather_features(struct ks_rewriter *rewriter)
{
	for (size_t i = 0; i < KS_MAX_FEATURES; i++)
		rewriter->header.features[i] = rewriter->own_features[i].data
						       ? rewriter->own_features[i]
						       : rewriter->input->features[i];
	/* The parts of a directory end up in one file. */
	rewriter->header.features[KS_FEATURE_DIR_FORMAT] = (struct ks_span){ 0 };
}

static const uint64_t *any_id(const struct ks_attrs *attrs)
{
	KS_VEC_FOR_EACH(attr, &attrs->list)
		if ((*attr)->ids.len)
			return (*attr)->ids.items;
	return NULL;
}

/* Moves features that are too large for a FEATURE record, or too new for perf, into @chunks. */
static void fit_features_to_pipe(struct ks_rewriter *rewriter, struct ks_buf *chunks)
{
	struct ks_span *features = rewriter->header.features;
	const uint64_t *id = any_id(&rewriter->header.attrs);

	/* The AUXTRACE index holds file offsets, which mean nothing in a pipe. */
	features[KS_FEATURE_AUXTRACE] = (struct ks_span){ 0 };
	for (uint32_t i = KS_FEATURE_HOSTNAME; i < KS_MAX_FEATURES; i++) {
		if (i < FIRST_NEW_FEATURE && features[i].len <= KS_MAX_CHUNK_BYTES)
			continue;
		if (id)
			ks_feature_chunks_encode(chunks, *id, i, features[i]);
		else if (features[i].len)
			ks_warn(rewriter->notes,
				"header feature %u does not fit in a pipe; write a file to keep it",
				i);
		features[i] = (struct ks_span){ 0 };
	}
}

int ks_rewriter_start(struct ks_rewriter *rewriter, int fd, const char *name, bool as_pipe,
		      struct ks_error *err)
{
	KS_SCOPED(ks_buf) chunks = { .swap = rewriter->header.swap };
	bool has_own_attrs = rewriter->header.attrs.list.len;

	rewriter->as_pipe = as_pipe;
	rewriter->keeps_descriptions = as_pipe && rewriter->from_pipe && !has_own_attrs;
	if (!rewriter->keeps_descriptions) {
		if (!has_own_attrs)
			KS_TRY(copy_attrs(rewriter, err));
		rewriter->attr_records_left =
			rewriter->from_pipe ? rewriter->input->attrs.list.len : 0;
		gather_features(rewriter);
		if (as_pipe)
			fit_features_to_pipe(rewriter, &chunks);
	}
	KS_TRY(ks_writer_open(fd, name, as_pipe, &rewriter->header, &rewriter->writer, err));
	ks_writebehind_init(&rewriter->output, rewriter->writer);
	return ks_rewriter_add(rewriter, &chunks, err);
}

int ks_rewriter_add(struct ks_rewriter *rewriter, struct ks_buf *records, struct ks_error *err)
{
	struct ks_span bytes = { records->items, records->len };

	records->len = 0;
	return bytes.len ? ks_writebehind_put(&rewriter->output, bytes, err) : 0;
}

/* Returns whether @ev is redundant, because the output's header already holds its content. */
static bool is_in_header(struct ks_rewriter *rewriter, const struct ks_event *ev)
{
	if (!rewriter->from_pipe || rewriter->keeps_descriptions)
		return false;
	if (ev->type == KS_RECORD_ATTR && rewriter->attr_records_left) {
		rewriter->attr_records_left--;
		return true;
	}
	/* In another tool's recording, only fit_features_to_pipe() writes these. */
	if (ev->type == KS_RECORD_EVENT_UPDATE)
		return ev->chunk.kind == KS_CHUNK_FEATURE && !rewriter->input->format_version;
	return ev->type == KS_RECORD_FEATURE || ev->type == KS_RECORD_TRACING_DATA;
}

static int hold(struct ks_rewriter *rewriter, struct ks_span bytes, struct ks_error *err)
{
	struct ks_buf *held = &rewriter->held;
	bool swap = rewriter->header.swap;

	if (!rewriter->wants_held)
		return 0;
	ks_buf_put(held, bytes.data, bytes.len);
	if (rewriter->payload_left)
		return 0;
	if (ks_load_u32(held->items, swap) == KS_RECORD_AUXTRACE) {
		ks_buf_u64(&rewriter->aux_index, ks_writebehind_size(&rewriter->output));
		ks_buf_u64(&rewriter->aux_index, ks_load_u16(held->items + 6, swap));
	}
	return ks_rewriter_add(rewriter, held, err);
}

static KS_NOINLINE int copy_tool_record(struct ks_rewriter *rewriter, const struct ks_event *ev,
					struct ks_error *err)
{
	if (ev->type == KS_RECORD_PAYLOAD) {
		rewriter->payload_left -= KS_MIN(rewriter->payload_left, ev->record.len);
		return hold(rewriter, ev->record, err);
	}
	if (ev->type == KS_RECORD_AUXTRACE || ev->type == KS_RECORD_TRACING_DATA) {
		rewriter->held.len = 0;
		rewriter->payload_left = ks_record_payload_size(ev->type, ev->record, ev->swap);
		rewriter->wants_held = !is_in_header(rewriter, ev);
		return hold(rewriter, ev->record, err);
	}
	if (is_in_header(rewriter, ev))
		return 0;
	/* The END chunk has no time, so ordering brings it forward. It is written last. */
	if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_END) {
		ks_buf_put(&rewriter->end_chunk, ev->record.data, ev->record.len);
		return 0;
	}
	KS_TRY(ks_writebehind_put(&rewriter->output, ev->record, err));
	/* The next program of a pipeline should not wait for our buffer to fill. */
	if (ev->type == KS_RECORD_FINISHED_ROUND && rewriter->keeps_descriptions)
		return ks_writebehind_drain(&rewriter->output, err);
	return 0;
}

int ks_rewriter_copy(struct ks_rewriter *rewriter, const struct ks_event *ev, struct ks_error *err)
{
	if (KS_UNLIKELY(ev->type >= KS_RECORD_ATTR))
		return copy_tool_record(rewriter, ev, err);
	return ks_writebehind_put(&rewriter->output, ev->record, err);
}

static void set_aux_index(struct ks_rewriter *rewriter)
{
	KS_SCOPED(ks_buf) data = { .swap = rewriter->header.swap };

	if (!rewriter->aux_index.len && !rewriter->input->features[KS_FEATURE_AUXTRACE].len)
		return;
	ks_buf_u64(&data, rewriter->aux_index.len / 16);
	ks_buf_put(&data, rewriter->aux_index.items, rewriter->aux_index.len);
	ks_rewriter_set_feature(rewriter, KS_FEATURE_AUXTRACE, &data);
}

static void note_missing_formats(const struct ks_rewriter *rewriter)
{
	KS_VEC_FOR_EACH(attr, &rewriter->input->attrs.list)
		if (ks_attr_lacks_format(*attr))
			ks_warn(rewriter->notes, "the input lacks the formats of its tracepoints, "
						 "which cannot be restored; record it again");
}

int ks_rewriter_finish(struct ks_rewriter *rewriter, struct ks_error *err)
{
	const uint64_t *id = any_id(&rewriter->input->attrs);
	struct ks_buf *end = &rewriter->end_chunk;

	if (rewriter->input->format_version && !end->len && id)
		ks_encode_end(end, ks_chunk_begin(end, KS_CHUNK_END, *id, 0), NULL);
	KS_TRY(ks_rewriter_add(rewriter, end, err));
	KS_TRY(ks_writebehind_drain(&rewriter->output, err));
	note_missing_formats(rewriter);
	if (!rewriter->as_pipe) {
		set_aux_index(rewriter);
		gather_features(rewriter);
	}
	return ks_writer_finish(rewriter->writer, err);
}
