/* event_decode.c - decodes a record of any type, by one table of record types. */
#include <sys/mman.h>

#include "perfdata/format/sample.h"

static void decode_mapping(struct ks_cursor *body, struct ks_mmap *mmap)
{
	*mmap = (struct ks_mmap){ .pid = ks_cursor_s32(body) };
	mmap->tid = ks_cursor_s32(body);
	mmap->start = ks_cursor_u64(body);
	mmap->len = ks_cursor_u64(body);
	mmap->pgoff = ks_cursor_u64(body);
}

static void decode_mmap(struct ks_cursor *body, struct ks_event *ev)
{
	decode_mapping(body, &ev->mmap);
	ev->mmap.prot = ev->misc & PERF_RECORD_MISC_MMAP_DATA ? PROT_READ : PROT_READ | PROT_EXEC;
	ev->mmap.path = ks_cursor_string(body);
}

static void decode_mmap2(struct ks_cursor *body, struct ks_event *ev)
{
	decode_mapping(body, &ev->mmap);

	/* The next 24 bytes hold either a build-id, or the device and inode. */
	if (ev->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
		const uint8_t *identity = ks_cursor_bytes(body, 24);

		if (identity)
			ev->mmap.build_id = ks_build_id_of(identity + 4, identity[0]);
	} else {
		ev->mmap.inode.major = ks_cursor_u32(body);
		ev->mmap.inode.minor = ks_cursor_u32(body);
		ev->mmap.inode.number = ks_cursor_u64(body);
		ev->mmap.inode.generation = ks_cursor_u64(body);
	}
	ev->mmap.prot = ks_cursor_u32(body);
	ev->mmap.flags = ks_cursor_u32(body);
	ev->mmap.path = ks_cursor_string(body);
}

static void decode_comm(struct ks_cursor *body, struct ks_event *ev)
{
	ev->task = (struct ks_task){ .pid = ks_cursor_s32(body) };
	ev->task.tid = ks_cursor_s32(body);
	ev->task.comm = ks_cursor_string(body);
}

static void decode_task(struct ks_cursor *body, struct ks_event *ev)
{
	ev->task = (struct ks_task){ .pid = ks_cursor_s32(body) };
	ev->task.parent_pid = ks_cursor_s32(body);
	ev->task.tid = ks_cursor_s32(body);
	ev->task.parent_tid = ks_cursor_s32(body);
}

static void decode_lost(struct ks_cursor *body, struct ks_event *ev)
{
	ks_cursor_u64(body); /* the id of the event that wrote this record */
	ev->lost = ks_cursor_u64(body);
}

static void decode_lost_samples(struct ks_cursor *body, struct ks_event *ev)
{
	ev->lost = ks_cursor_u64(body);
}

static void decode_ksymbol(struct ks_cursor *body, struct ks_event *ev)
{
	ev->ksymbol.address = ks_cursor_u64(body);
	ev->ksymbol.len = ks_cursor_u32(body);
	ev->ksymbol.type = ks_cursor_u16(body);
	ev->ksymbol.flags = ks_cursor_u16(body);
	ev->ksymbol.name = ks_cursor_string(body);
}

struct ks_file_id ks_file_id_decode(struct ks_cursor *body, uint16_t misc, bool has_pid)
{
	struct ks_file_id file = {
		.machine_pid = has_pid ? ks_cursor_s32(body) : KS_HOST_PID,
		.cpumode = misc & PERF_RECORD_MISC_CPUMODE_MASK,
	};
	const uint8_t *id = ks_cursor_bytes(body, 24);

	if (id)
		file.build_id = ks_build_id_of(id, misc & KS_MISC_BUILD_ID_SIZE ? id[20] : 20);
	file.path = ks_cursor_string(body);
	return file;
}

static void decode_build_id(struct ks_cursor *body, struct ks_event *ev)
{
	ev->file_id = ks_file_id_decode(body, ev->misc, true);
}

struct ks_chunk ks_chunk_of_record(struct ks_span record, bool swap, uint64_t *time_ns)
{
	struct ks_cursor cur = ks_cursor_over(record.data, record.len, swap);

	ks_cursor_bytes(&cur, KS_RECORD_HEADER_BYTES);

	uint64_t subtype = ks_cursor_u64(&cur);

	ks_cursor_u64(&cur); /* an event's id, which only perf needs */

	const uint8_t *found = ks_cursor_bytes(&cur, strlen(KS_CHUNK_SIGNATURE));
	uint16_t kind = ks_cursor_u16(&cur);

	ks_cursor_u16(&cur); /* reserved */

	uint64_t time = ks_cursor_u64(&cur);

	if (cur.failed || !found || subtype != KS_EVENT_UPDATE_CHUNK ||
	    memcmp(found, KS_CHUNK_SIGNATURE, strlen(KS_CHUNK_SIGNATURE)) != 0)
		return (struct ks_chunk){ 0 };
	*time_ns = time;
	return (struct ks_chunk){ kind, { cur.data + cur.pos, ks_cursor_left(&cur) } };
}

static void decode_event_update(struct ks_cursor *body KS_UNUSED, struct ks_event *ev)
{
	ev->chunk = ks_chunk_of_record(ev->record, ev->swap, &ev->time_ns);
}

static const struct record_kind {
	const char *name;
	void (*decode)(struct ks_cursor *body, struct ks_event *ev);
} record_kinds[] = {
	[PERF_RECORD_MMAP] = { "MMAP", decode_mmap },
	[PERF_RECORD_LOST] = { "LOST", decode_lost },
	[PERF_RECORD_COMM] = { "COMM", decode_comm },
	[PERF_RECORD_EXIT] = { "EXIT", decode_task },
	[PERF_RECORD_THROTTLE] = { "THROTTLE", NULL },
	[PERF_RECORD_UNTHROTTLE] = { "UNTHROTTLE", NULL },
	[PERF_RECORD_FORK] = { "FORK", decode_task },
	[PERF_RECORD_READ] = { "READ", NULL },
	[PERF_RECORD_SAMPLE] = { "SAMPLE", NULL },
	[PERF_RECORD_MMAP2] = { "MMAP2", decode_mmap2 },
	[PERF_RECORD_AUX] = { "AUX", NULL },
	[PERF_RECORD_ITRACE_START] = { "ITRACE_START", NULL },
	[PERF_RECORD_LOST_SAMPLES] = { "LOST_SAMPLES", decode_lost_samples },
	[PERF_RECORD_SWITCH] = { "SWITCH", NULL },
	[PERF_RECORD_SWITCH_CPU_WIDE] = { "SWITCH_CPU_WIDE", NULL },
	[PERF_RECORD_NAMESPACES] = { "NAMESPACES", NULL },
	[PERF_RECORD_KSYMBOL] = { "KSYMBOL", decode_ksymbol },
	[PERF_RECORD_BPF_EVENT] = { "BPF_EVENT", NULL },
	[PERF_RECORD_CGROUP] = { "CGROUP", NULL },
	[PERF_RECORD_TEXT_POKE] = { "TEXT_POKE", NULL },
	[PERF_RECORD_AUX_OUTPUT_HW_ID] = { "AUX_OUTPUT_HW_ID", NULL },
	[KS_RECORD_CALLCHAIN_DEFERRED] = { "CALLCHAIN_DEFERRED", NULL },
	[KS_RECORD_ATTR] = { "ATTR", NULL },
	[KS_RECORD_EVENT_TYPE] = { "EVENT_TYPE", NULL },
	[KS_RECORD_TRACING_DATA] = { "TRACING_DATA", NULL },
	[KS_RECORD_BUILD_ID] = { "BUILD_ID", decode_build_id },
	[KS_RECORD_FINISHED_ROUND] = { "FINISHED_ROUND", NULL },
	[KS_RECORD_ID_INDEX] = { "ID_INDEX", NULL },
	[KS_RECORD_AUXTRACE_INFO] = { "AUXTRACE_INFO", NULL },
	[KS_RECORD_AUXTRACE] = { "AUXTRACE", NULL },
	[KS_RECORD_AUXTRACE_ERROR] = { "AUXTRACE_ERROR", NULL },
	[KS_RECORD_THREAD_MAP] = { "THREAD_MAP", NULL },
	[KS_RECORD_CPU_MAP] = { "CPU_MAP", NULL },
	[KS_RECORD_STAT_CONFIG] = { "STAT_CONFIG", NULL },
	[KS_RECORD_STAT] = { "STAT", NULL },
	[KS_RECORD_STAT_ROUND] = { "STAT_ROUND", NULL },
	[KS_RECORD_EVENT_UPDATE] = { "EVENT_UPDATE", decode_event_update },
	[KS_RECORD_TIME_CONV] = { "TIME_CONV", NULL },
	[KS_RECORD_FEATURE] = { "FEATURE", NULL },
	[KS_RECORD_COMPRESSED] = { "COMPRESSED", NULL },
	[KS_RECORD_FINISHED_INIT] = { "FINISHED_INIT", NULL },
	[KS_RECORD_COMPRESSED2] = { "COMPRESSED2", NULL },
	[KS_RECORD_BPF_METADATA] = { "BPF_METADATA", NULL },
	[KS_RECORD_SCHEDSTAT_CPU] = { "SCHEDSTAT_CPU", NULL },
	[KS_RECORD_SCHEDSTAT_DOMAIN] = { "SCHEDSTAT_DOMAIN", NULL },
};

const char *ks_record_name(uint32_t type)
{
	return type < KS_ARRAY_LEN(record_kinds) ? record_kinds[type].name : NULL;
}

uint64_t ks_record_payload_size(uint32_t type, struct ks_span record, bool swap)
{
	struct ks_cursor cur = ks_cursor_over(record.data, record.len, swap);

	ks_cursor_bytes(&cur, KS_RECORD_HEADER_BYTES);
	if (type == KS_RECORD_TRACING_DATA)
		return ks_cursor_u32(&cur);
	return type == KS_RECORD_AUXTRACE ? ks_cursor_u64(&cur) : 0;
}

static void decode_trailer(struct ks_event *ev)
{
	const struct ks_layout *at = &ev->attr->trailer;
	const uint8_t *end = ev->record.data + ev->record.len;

	if (at->tid) {
		ev->pid = (int32_t)ks_load_u32(end - at->tid, ev->swap);
		ev->tid = (int32_t)ks_load_u32(end - at->tid + 4, ev->swap);
	}
	if (at->time)
		ev->time_ns = ks_load_u64(end - at->time, ev->swap);
	if (at->id)
		ev->id = ks_load_u64(end - at->id, ev->swap);
	if (at->cpu)
		ev->cpu = (int32_t)ks_load_u32(end - at->cpu, ev->swap);
}

int ks_event_decode(struct ks_event *ev, struct ks_span record, const struct ks_attr *attr,
		    bool swap, struct ks_error *err)
{
	*ev = (struct ks_event){
		.type = ks_load_u32(record.data, swap),
		.misc = ks_load_u16(record.data + 4, swap),
		.swap = swap,
		.record = record,
		.attr = attr,
		.pid = -1,
		.tid = -1,
		.cpu = -1,
		.body = { record.data + KS_RECORD_HEADER_BYTES,
			  record.len - KS_RECORD_HEADER_BYTES },
	};

	const char *name = ks_record_name(ev->type);

	if (ev->type == PERF_RECORD_SAMPLE) {
		if (!attr)
			return ks_fail(err, -EBADMSG, "a sample belongs to no event of the file");
		if (!ks_sample_decode(ev, record, attr, swap, false))
			return ks_fail(err, -EBADMSG, "a sample is too short for its fields");
		return 0;
	}
	/* Newer kernels and tools add types. Pass them up undecoded, to be counted. */
	if (!name) {
		if (ev->type >= KS_RECORD_PAYLOAD)
			ev->type = KS_RECORD_UNDECODED;
		return 0;
	}

	/* Names are read up to the record's end, as some tools leave the trailer out. */
	struct ks_cursor body = ks_event_cursor(ev, ev->body);

	if (attr && ev->body.len >= attr->trailer.size) {
		decode_trailer(ev);
		ev->body.len -= attr->trailer.size;
	}
	if (record_kinds[ev->type].decode)
		record_kinds[ev->type].decode(&body, ev);
	return body.failed ? ks_fail(err, -EBADMSG, "a record of type %s is too short", name) : 0;
}
