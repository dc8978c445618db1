#include "perfdata/format/header.h"

#include <inttypes.h>

void ks_header_fini(struct ks_header *header)
{
	ks_attrs_fini(&header->attrs);
	ks_strings_fini(&header->command_line);
	ks_tracepoints_fini(&header->tracepoints);
	free(header->file_ids.items);
	free(header->triggers.items);
	ks_buf_fini(&header->feature_copy);
	ks_map_fini(&header->event_types);
	ks_map_fini(&header->guest_ids);
	ks_arena_fini(&header->arena);
}

const char *ks_feature_string_get(struct ks_cursor *cur)
{
	struct ks_cursor part = ks_cursor_part(cur, ks_cursor_u32(cur));

	return ks_cursor_string(&part);
}

void ks_feature_string_put(struct ks_buf *out, const char *text)
{
	size_t size = KS_ALIGN_UP(strlen(text) + 1, 64);

	ks_buf_u32(out, (uint32_t)size);
	memcpy(ks_buf_zeroes(out, size), text, strlen(text) + 1);
}

void ks_event_desc_encode(struct ks_buf *out, const struct ks_attrs *attrs)
{
	size_t attr_size = 0;

	KS_VEC_FOR_EACH(attr, &attrs->list)
		attr_size = KS_MAX(attr_size, (*attr)->raw.len);
	ks_buf_u32(out, (uint32_t)attrs->list.len);
	ks_buf_u32(out, (uint32_t)attr_size);
	KS_VEC_FOR_EACH(item, &attrs->list) {
		const struct ks_attr *attr = *item;

		memcpy(ks_buf_zeroes(out, attr_size), attr->raw.data, attr->raw.len);
		ks_buf_u32(out, (uint32_t)attr->ids.len);
		ks_feature_string_put(out, attr->name ?: "");
		KS_VEC_FOR_EACH(id, &attr->ids)
			ks_buf_u64(out, *id);
	}
}

static void parse_event_desc(struct ks_header *header, struct ks_cursor *cur)
{
	struct ks_attrs *attrs = &header->attrs;
	size_t count = ks_cursor_bound(cur, ks_cursor_u32(cur), 8);
	uint32_t attr_size = ks_cursor_u32(cur);

	for (size_t i = 0; i < count && !cur->failed; i++) {
		ks_cursor_bytes(cur, attr_size);

		uint64_t id_count = ks_cursor_u32(cur);
		const char *name = ks_feature_string_get(cur);
		struct ks_cursor ids = ks_cursor_part(cur, 8 * id_count);
		struct ks_attr *attr = ks_map_get(&attrs->by_id, ks_cursor_u64(&ids));

		if (!id_count && i < attrs->list.len)
			attr = attrs->list.items[i];
		if (attr)
			ks_attrs_set_name(attrs, attr, name);
	}
}

/* Before Linux 2.6.35 an entry had no pid, so the kernel's name seems to lack four letters. */
static bool entries_lack_pids(struct ks_cursor cur)
{
	ks_cursor_bytes(&cur, KS_RECORD_HEADER_BYTES + 4 + 24);
	return !strcmp(ks_cursor_string(&cur), "nel.kallsyms]");
}

static void parse_file_ids(struct ks_header *header, struct ks_cursor *cur)
{
	bool has_pids = !entries_lack_pids(*cur);

	header->file_ids.len = 0;
	while (ks_cursor_left(cur)) {
		ks_cursor_u32(cur);

		uint16_t misc = ks_cursor_u16(cur);
		uint64_t size = ks_cursor_u16(cur);
		struct ks_cursor body = ks_cursor_part(cur, size - KS_RECORD_HEADER_BYTES);
		struct ks_file_id file = ks_file_id_decode(&body, misc, has_pids);

		if (body.failed)
			ks_cursor_give_up(cur);
		else
			KS_VEC_PUSH(&header->file_ids, file);
	}
}

static const char **string_feature(struct ks_header *header, uint64_t feature)
{
	const char **members[] = {
		[KS_FEATURE_HOSTNAME] = &header->hostname,
		[KS_FEATURE_OSRELEASE] = &header->os_release,
		[KS_FEATURE_VERSION] = &header->tool_version,
		[KS_FEATURE_ARCH] = &header->arch,
		[KS_FEATURE_CPUDESC] = &header->cpu_description,
		[KS_FEATURE_CPUID] = &header->cpuid,
	};

	return feature < KS_ARRAY_LEN(members) ? members[feature] : NULL;
}

static void parse_feature(struct ks_header *header, uint64_t feature, struct ks_cursor *cur)
{
	const char **string = string_feature(header, feature);

	if (string) {
		const char *text = ks_feature_string_get(cur);

		*string = *text ? text : NULL;
	} else if (feature == KS_FEATURE_BUILD_ID) {
		parse_file_ids(header, cur);
	} else if (feature == KS_FEATURE_NRCPUS) {
		header->cpus_available = ks_cursor_u32(cur);
		header->cpus_online = ks_cursor_u32(cur);
	} else if (feature == KS_FEATURE_TOTAL_MEM) {
		header->total_memory_kib = ks_cursor_u64(cur);
	} else if (feature == KS_FEATURE_CMDLINE) {
		header->command_line.len = 0;
		for (size_t left = ks_cursor_bound(cur, ks_cursor_u32(cur), 4); left; left--)
			KS_VEC_PUSH(&header->command_line, ks_feature_string_get(cur));
	} else if (feature == KS_FEATURE_EVENT_DESC) {
		parse_event_desc(header, cur);
	} else if (feature == KS_FEATURE_SAMPLE_TIME) {
		header->first_sample_ns = ks_cursor_u64(cur);
		header->last_sample_ns = ks_cursor_u64(cur);
	}
}

int ks_header_set_feature(struct ks_header *header, uint64_t feature, struct ks_span data,
			  struct ks_error *err)
{
	if (feature >= KS_MAX_FEATURES)
		return 0;

	data.data = ks_arena_copy(&header->arena, data.data, data.len);
	header->features[feature] = data;
	/* perf leaves a feature empty when it fails to gather it. */
	if (!data.len)
		return 0;
	if (feature == KS_FEATURE_TRACING_DATA)
		return ks_tracepoints_parse(&header->tracepoints, data, err);

	struct ks_cursor cur = ks_cursor_over(data.data, data.len, header->swap);

	parse_feature(header, feature, &cur);
	if (cur.failed)
		return ks_fail(err, -EBADMSG, "header feature %" PRIu64 " is malformed", feature);
	return 0;
}

static void apply_event_update(struct ks_header *header, struct ks_cursor *body)
{
	uint64_t subtype = ks_cursor_u64(body);
	struct ks_attr *attr = ks_map_get(&header->attrs.by_id, ks_cursor_u64(body));

	if (attr && subtype == KS_EVENT_UPDATE_NAME)
		ks_attrs_set_name(&header->attrs, attr, ks_cursor_string(body));
}

/* Linux 6.0 added a second array, of machines and vCPUs. Only the record's length shows it. */
static int apply_id_index(struct ks_header *header, struct ks_cursor *body, struct ks_error *err)
{
	size_t count = ks_cursor_bound(body, ks_cursor_u64(body), 32);
	struct ks_cursor ids = ks_cursor_part(body, 32 * count);

	KS_TRY(ks_cursor_check(body, "an ID_INDEX record", err));
	if (ks_cursor_left(body) < 16 * count)
		return 0;
	while (count--) {
		uint64_t id = ks_cursor_u64(&ids);
		struct ks_attr *attr = ks_map_get(&header->attrs.by_id, id);
		struct ks_guest_id guest;

		ks_cursor_bytes(&ids, 16); /* the ring's index, and the host's CPU */
		guest.tid = (int32_t)ks_cursor_u64(&ids);
		guest.machine_pid = (int32_t)ks_cursor_u64(body);
		guest.vcpu = (int32_t)ks_cursor_u64(body);
		if (!attr || guest.machine_pid <= 0)
			continue;
		attr->from_guest = true;
		ks_map_put(&header->guest_ids, id,
			   ks_arena_copy(&header->arena, &guest, sizeof(guest)));
	}
	return 0;
}

int ks_header_apply(struct ks_header *header, struct ks_span record, struct ks_error *err)
{
	struct ks_cursor body = ks_cursor_over(record.data, record.len, header->swap);
	uint32_t type = ks_cursor_u32(&body);

	ks_cursor_u32(&body);
	if (type == KS_RECORD_ATTR)
		return ks_attrs_add_record(&header->attrs, body, err);
	if (type == KS_RECORD_ID_INDEX)
		return apply_id_index(header, &body, err);
	if (type == KS_RECORD_EVENT_UPDATE)
		apply_event_update(header, &body);

	uint64_t number = ks_cursor_u64(&body);
	struct ks_span rest = { body.data + body.pos, ks_cursor_left(&body) };

	if (type == KS_RECORD_EVENT_TYPE)
		ks_map_put(&header->event_types, number,
			   ks_arena_copy(&header->arena, rest.data, rest.len));
	/* The list of features ends with an empty one. */
	if (type == KS_RECORD_FEATURE && (rest.len || number < KS_FEATURE_COMPRESSED))
		return ks_header_set_feature(header, number, rest, err);
	return 0;
}

static const char *default_name(struct ks_header *header, const struct ks_attr *attr)
{
	const struct perf_event_attr *perf = &attr->perf;
	const char *name = ks_generic_event_name(perf->type, perf->config);

	if (attr->tracepoint)
		return ks_arena_format(&header->arena, "%s:%s", attr->tracepoint->system,
				       attr->tracepoint->name);
	if (perf->type == PERF_TYPE_TRACEPOINT)
		name = ks_map_get(&header->event_types, perf->config);
	if (name)
		return name;
	if (perf->type == PERF_TYPE_RAW)
		return ks_arena_format(&header->arena, "r%llx", perf->config);
	return ks_arena_format(&header->arena, "%u/config=%#llx/", perf->type, perf->config);
}

void ks_header_link(struct ks_header *header)
{
	KS_VEC_FOR_EACH(item, &header->attrs.list) {
		struct ks_attr *attr = *item;
		bool had_tracepoint = attr->tracepoint;

		if (attr->perf.type == PERF_TYPE_TRACEPOINT && !had_tracepoint)
			attr->tracepoint =
				ks_map_get(&header->tracepoints.by_id, attr->perf.config);
		if (!attr->name || (!attr->named_by_file && attr->tracepoint && !had_tracepoint))
			attr->name = default_name(header, attr);
	}
}

const struct ks_attr *ks_header_find_tracepoint(const struct ks_header *header, const char *system,
						const char *name)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list) {
		const struct ks_tracepoint *tracepoint = (*attr)->tracepoint;

		if (tracepoint && !(*attr)->from_guest && !strcmp(tracepoint->system, system) &&
		    !strcmp(tracepoint->name, name))
			return *attr;
	}
	return NULL;
}
