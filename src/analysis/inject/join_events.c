#include "analysis/inject/join_events.h"

#include "perfdata/format/encode.h"
#include "tracepoint/tracepoint.h"

#define INDEX_ENTRY_BYTES 48
#define MAX_INDEX_ENTRIES ((KS_MAX_RECORD_BYTES - 16) / INDEX_ENTRY_BYTES)

/* These are positions among the bit fields that follow read_format in perf_event_attr. */
enum { EXCLUDE_HOST_BIT = 19, EXCLUDE_GUEST_BIT = 20 };

struct attr_builder {
	struct ks_attrs *attrs;
	bool swap;
	size_t attr_size;
	uint64_t next_id;
	uint64_t tracepoint_base; /* what is added to the guest's tracepoint ids */
};

static void skip_host_ids(struct attr_builder *builder, const struct ks_header *host)
{
	KS_MAP_FOR_EACH(slot, &host->attrs.by_id)
		builder->next_id = KS_MAX(builder->next_id, slot->key + 1);
	KS_MAP_FOR_EACH(slot, &host->tracepoints.by_id)
		builder->tracepoint_base = KS_MAX(builder->tracepoint_base, slot->key + 1);
}

static void set_flag(struct ks_buf *raw, unsigned int bit, bool on)
{
	bool big_endian = raw->swap != KS_HOST_IS_BIG_ENDIAN;
	uint8_t *byte = raw->items + offsetof(struct perf_event_attr, read_format) + 8 + bit / 8;
	uint8_t mask = (uint8_t)(big_endian ? 0x80 >> bit % 8 : 1 << bit % 8);

	*byte = on ? *byte | mask : *byte & (uint8_t)~mask;
}

/* Edits the attr's bytes rather than a parsed copy, to keep fields that are newer than we are. */
static int add_attr(struct attr_builder *builder, const struct ks_attr *from, bool of_guest,
		    struct ks_attr **out, struct ks_error *err)
{
	KS_SCOPED(ks_buf) raw = { .swap = builder->swap };
	uint64_t type = from->perf.sample_type | PERF_SAMPLE_IDENTIFIER, config = from->perf.config;

	ks_attr_resize(&raw, from, builder->attr_size);
	if (of_guest) {
		/* PERF_SAMPLE_READ goes, since its values name event ids that are replaced. */
		type = (type | PERF_SAMPLE_CPU) & ~(uint64_t)PERF_SAMPLE_READ;
		config += from->perf.type == PERF_TYPE_TRACEPOINT ? builder->tracepoint_base : 0;
		set_flag(&raw, EXCLUDE_HOST_BIT, true);
		set_flag(&raw, EXCLUDE_GUEST_BIT, false);
	}
	ks_store_u64(raw.items + offsetof(struct perf_event_attr, config), config, raw.swap);
	ks_store_u64(raw.items + offsetof(struct perf_event_attr, sample_type), type, raw.swap);
	KS_TRY(ks_attrs_add_raw(builder->attrs, ks_cursor_over(raw.items, raw.len, raw.swap),
				ks_cursor_over(NULL, 0, false), err));
	*out = builder->attrs->list.items[builder->attrs->list.len - 1];
	return 0;
}

static int add_host_attr(struct attr_builder *builder, const struct ks_attr *from,
			 struct ks_error *err)
{
	struct ks_attr *attr;

	KS_TRY(add_attr(builder, from, false, &attr, err));
	ks_attrs_set_name(builder->attrs, attr, from->name);
	KS_VEC_FOR_EACH(id, &from->ids)
		ks_attrs_add_id(builder->attrs, attr, *id);
	if (!from->ids.len)
		ks_attrs_add_id(builder->attrs, attr, builder->next_id++);
	return 0;
}

/* Spells the event as perf does one that counts only in guests. The caller frees the name. */
static char *name_in_guest(const struct ks_attr *from)
{
	if (from->perf.type == PERF_TYPE_TRACEPOINT)
		return ks_strdup(from->name);

	const char *separator = strrchr(from->name, '/') ?: strrchr(from->name, ':');
	KS_SCOPED(ks_buf) name = { 0 };

	for (const char *at = from->name; *at; at++)
		if (!separator || at < separator || !strchr("GH", *at))
			ks_buf_u8(&name, (uint8_t)*at);
	return ks_format("%s%s", ks_buf_text(&name), separator ? "G" : ":G");
}

static int add_guest_attr(struct attr_builder *builder, const struct ks_attr *from,
			  size_t vcpu_count, struct ks_error *err)
{
	KS_AUTO_FREE char *name = name_in_guest(from);
	struct ks_attr *attr;

	if (builder->attrs->by_id.len + vcpu_count > KS_MAX_EVENT_IDS ||
	    builder->next_id - 1 >= UINT64_MAX - vcpu_count)
		return ks_fail(err, -E2BIG,
			       "no event ids are left for the guest; record fewer events");
	KS_TRY(add_attr(builder, from, true, &attr, err));
	ks_attrs_set_name(builder->attrs, attr, name);
	for (size_t i = 0; i < vcpu_count; i++)
		ks_attrs_add_id(builder->attrs, attr, builder->next_id++);
	return 0;
}

static int merge_formats(const struct attr_builder *builder, const struct ks_header *host,
			 const struct ks_header *guest, struct ks_rewriter *rewriter,
			 struct ks_error *err)
{
	struct ks_span added = guest->features[KS_FEATURE_TRACING_DATA];
	KS_SCOPED(ks_buf) data = { 0 };

	if (!added.len)
		return 0;
	if (builder->tracepoint_base)
		KS_TRY(ks_tracing_data_merge(&data, host->features[KS_FEATURE_TRACING_DATA], added,
					     builder->tracepoint_base, err));
	else
		ks_buf_put(&data, added.data, added.len);
	ks_rewriter_set_feature(rewriter, KS_FEATURE_TRACING_DATA, &data);
	return 0;
}

int ks_join_events_make(struct ks_join_events *events, const struct ks_header *host,
			const struct ks_header *guest, size_t vcpu_count,
			struct ks_rewriter *rewriter, struct ks_error *err)
{
	struct attr_builder builder = { ks_rewriter_attrs(rewriter), host->swap, .next_id = 1 };
	KS_SCOPED(ks_buf) names = { .swap = host->swap };

	*events = (struct ks_join_events){ builder.attrs, host->attrs.list.len };
	builder.attr_size =
		KS_MAX(ks_attrs_common_size(&host->attrs), ks_attrs_common_size(&guest->attrs));
	skip_host_ids(&builder, host);
	KS_VEC_FOR_EACH(attr, &host->attrs.list)
		KS_TRY(add_host_attr(&builder, *attr, err));
	KS_VEC_FOR_EACH(attr, &guest->attrs.list)
		KS_TRY(add_guest_attr(&builder, *attr, vcpu_count, err));
	ks_event_desc_encode(&names, builder.attrs);
	ks_rewriter_set_feature(rewriter, KS_FEATURE_EVENT_DESC, &names);
	return merge_formats(&builder, host, guest, rewriter, err);
}

static void put_index(struct ks_buf *out, const uint64_t *ids, const struct ks_join_vcpu *vcpus,
		      size_t count, int32_t pid)
{
	size_t start = ks_encode_begin(out, KS_RECORD_ID_INDEX, 0);

	ks_buf_u64(out, count);
	for (size_t i = 0; i < count; i++) {
		ks_buf_u64(out, ids[i]);
		ks_buf_u64(out, 0);	     /* idx */
		ks_buf_u64(out, UINT64_MAX); /* cpu: the event follows a thread */
		ks_buf_u64(out, (uint64_t)vcpus[i].tid);
	}
	for (size_t i = 0; i < count; i++) {
		ks_buf_u64(out, (uint64_t)pid);
		ks_buf_u64(out, (uint64_t)vcpus[i].id);
	}
	ks_encode_end(out, start, NULL);
}

void ks_join_events_index(const struct ks_join_events *events, const struct ks_join_survey *survey,
			  int32_t pid, struct ks_buf *out)
{
	for (size_t i = events->host_count; i < events->attrs->list.len; i++)
		for (size_t at = 0; at < survey->vcpus.len; at += MAX_INDEX_ENTRIES)
			put_index(out, events->attrs->list.items[i]->ids.items + at,
				  survey->vcpus.items + at,
				  KS_MIN(survey->vcpus.len - at, MAX_INDEX_ENTRIES), pid);
}
