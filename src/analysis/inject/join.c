#include "analysis/inject/join.h"

#include <inttypes.h>

#include "analysis/inject/join_events.h"
#include "perfdata/chunks/chunk.h"

/* The most that a record grows by: an id, a CPU and padding. */
#define MAX_GROWTH_BYTES 32
#define TASK_TIME_AT 24

struct ks_join {
	struct ks_join_options options;
	struct ks_notes *notes;
	struct ks_join_survey survey;
	struct ks_join_events events;
	struct ks_map vcpus_by_tid;
	struct ks_file_ids file_ids;

	const struct ks_header *host;
	struct ks_recording *guest;
	bool started;
	const struct ks_event *next; /* the guest's next record; NULL at the end */
	uint64_t next_ns;	     /* its time, in the host's clock */
	struct ks_buf out, raw;
	uint64_t records, samples, first_sample_ns, last_sample_ns;
};

void ks_join_free(struct ks_join *join)
{
	if (!join)
		return;
	ks_join_survey_fini(&join->survey);
	ks_map_fini(&join->vcpus_by_tid);
	free(join->file_ids.items);
	ks_recording_free(join->guest);
	ks_buf_fini(&join->out);
	ks_buf_fini(&join->raw);
	free(join);
}

static uint16_t as_guest_mode(uint16_t misc)
{
	bool user = (misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;

	return (uint16_t)((misc & ~PERF_RECORD_MISC_CPUMODE_MASK) |
			  (user ? PERF_RECORD_MISC_GUEST_USER : PERF_RECORD_MISC_GUEST_KERNEL));
}

static struct ks_file_id as_guest_file(const struct ks_join *join, struct ks_file_id file)
{
	file.machine_pid = join->options.pid;
	file.cpumode = as_guest_mode(file.cpumode);
	return file;
}

int ks_join_open(const struct ks_join_options *options, const struct ks_header *host,
		 struct ks_notes *notes, struct ks_join **out, struct ks_error *err)
{
	KS_AUTO(ks_join) join = KS_NEW(struct ks_join);

	join->options = *options;
	join->notes = notes;
	join->host = host;
	join->out.swap = host->swap;
	KS_TRY(ks_join_survey_take(&join->survey, options, notes, err));
	KS_TRY(ks_recording_open(options->guest_path, KS_TIME_ORDER, &join->guest, err));
	ks_recording_split_groups(join->guest);
	KS_VEC_FOR_EACH(vcpu, &join->survey.vcpus)
		ks_map_put(&join->vcpus_by_tid, (uint32_t)vcpu->tid, vcpu);
	KS_VEC_FOR_EACH(file, &ks_recording_header(join->guest)->file_ids)
		if (file->cpumode < PERF_RECORD_MISC_GUEST_KERNEL)
			KS_VEC_PUSH(&join->file_ids, as_guest_file(join, *file));
	*out = KS_TAKE(join);
	return 0;
}

int ks_join_describe(struct ks_join *join, struct ks_rewriter *rewriter, struct ks_error *err)
{
	return ks_join_events_make(&join->events, join->host, ks_recording_header(join->guest),
				   join->survey.vcpus.len, rewriter, err);
}

const struct ks_file_ids *ks_join_file_ids(const struct ks_join *join)
{
	return &join->file_ids;
}

static bool is_copied(const struct ks_join *join, const struct ks_event *ev)
{
	/* The guest's own guests have no place in the host's recording. */
	if (ks_event_cpumode(ev) >= PERF_RECORD_MISC_GUEST_KERNEL)
		return false;
	switch (ev->type) {
	case PERF_RECORD_SAMPLE:
	case PERF_RECORD_LOST_SAMPLES:
		return join->options.with_samples;
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
	case PERF_RECORD_LOST:
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_TEXT_POKE:
	case KS_RECORD_BUILD_ID:
		return true;
	case KS_RECORD_EVENT_UPDATE:
		return ev->chunk.kind == KS_CHUNK_SYMBOLS;
	default:
		return false;
	}
}

static void fetch(struct ks_join *join)
{
	do
		join->next = ks_recording_next(join->guest);
	while (join->next && !is_copied(join, join->next));
	if (join->next && join->next->time_ns != UINT64_MAX)
		join->next_ns = ks_join_host_time(&join->survey.clock, join->next->time_ns);
}

/* Symbols that kvmscope recorded inside the guest as the host's become the VM's here. */
static void put_symbols(struct ks_join *join, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_symbols_chunk head = ks_symbols_chunk_get(&body);

	if (body.failed || head.machine_pid != KS_HOST_PID)
		return;
	head.machine_pid = join->options.pid;
	head.boot = join->survey.boot;
	head.start_time_ns = join->survey.start_time_ns;

	size_t start =
		ks_chunk_begin(&join->out, KS_CHUNK_SYMBOLS,
			       join->events.attrs->list.items[0]->ids.items[0], join->next_ns);

	ks_chunk_put(&join->out, KS_CHUNK_SYMBOLS, &head);
	ks_buf_put(&join->out, body.data + body.pos, ks_cursor_left(&body));
	ks_encode_end(&join->out, start, NULL);
}

static void put_side_band(struct ks_buf *out, const struct ks_event *ev,
			  const struct ks_sample_id *stamp)
{
	size_t start = ks_encode_begin(out, ev->type, as_guest_mode(ev->misc));
	size_t size = ev->record.len - KS_RECORD_HEADER_BYTES;

	size -= size >= ev->attr->trailer.size ? ev->attr->trailer.size : 0;
	ks_buf_put(out, ev->record.data + KS_RECORD_HEADER_BYTES, size);
	if ((ev->type == PERF_RECORD_FORK || ev->type == PERF_RECORD_EXIT) && size >= TASK_TIME_AT)
		ks_store_u64(out->items + start + TASK_TIME_AT, stamp->time_ns, out->swap);
	if (ev->type == PERF_RECORD_LOST && size >= 8)
		ks_store_u64(out->items + start + KS_RECORD_HEADER_BYTES, stamp->id, out->swap);
	ks_encode_end(out, start, stamp);
}

/* A call chain keeps its host context markers, because perf drops one with guest markers. */
static void put_sample(struct ks_join *join, const struct ks_event *ev,
		       const struct ks_sample_id *stamp)
{
	struct ks_sample sample = ev->sample;
	struct ks_buf *raw = &join->raw;

	/* A tracepoint's data begins with its id, by which perf finds its print format. */
	if (ev->attr->perf.type == PERF_TYPE_TRACEPOINT && sample.raw.len >= 2) {
		raw->len = 0;
		ks_buf_put(raw, sample.raw.data, sample.raw.len);
		ks_store_u16(raw->items, (uint16_t)stamp->attr->perf.config, ev->swap);
		sample.raw.data = raw->items;
	}
	ks_encode_sample(&join->out, as_guest_mode(ev->misc), &sample, stamp);
	join->samples++;
	join->first_sample_ns = join->first_sample_ns ?: stamp->time_ns;
	join->last_sample_ns = stamp->time_ns;
}

static void put_kernel_record(struct ks_join *join, const struct ks_event *ev)
{
	const struct ks_attr *attr = ev->attr ? ks_join_event_of(&join->events, ev->attr) : NULL;
	/* A synthesized record has no CPU, so it goes to the first vCPU. */
	const struct ks_join_vcpu *vcpus = join->survey.vcpus.items;
	const struct ks_join_vcpu *vcpu = ks_join_vcpu_of(&join->survey, ev) ?: vcpus;

	if (!attr) {
		ks_warn(join->notes,
			"some records of %s were left out, because it describes their events only "
			"after its data has begun",
			join->options.guest_path);
		return;
	}

	struct ks_sample_id stamp = {
		.attr = attr,
		.time_ns = join->next_ns,
		.id = attr->ids.items[vcpu - vcpus],
		.pid = ev->pid,
		.tid = ev->tid,
		.cpu = vcpu->host_cpu,
	};

	join->records++;
	if (ev->type == PERF_RECORD_SAMPLE)
		put_sample(join, ev, &stamp);
	else
		put_side_band(&join->out, ev, &stamp);
}

static int check_room(const struct ks_event *ev, const char *path, struct ks_error *err)
{
	if (ev->record.len + MAX_GROWTH_BYTES <= KS_MAX_RECORD_BYTES)
		return 0;
	return ks_fail(
		err, -E2BIG,
		"a record of %s is too long to be given an id; record it with smaller stack dumps",
		path);
}

static int write_guest_until(struct ks_join *join, struct ks_rewriter *rewriter, uint64_t time_ns,
			     struct ks_error *err)
{
	if (!join->started) {
		join->started = true;
		ks_join_events_index(&join->events, &join->survey, join->options.pid, &join->out);
		KS_TRY(ks_rewriter_add(rewriter, &join->out, err));
		fetch(join);
	}
	for (; join->next && join->next_ns <= time_ns; fetch(join)) {
		const struct ks_event *ev = join->next;

		KS_TRY(check_room(ev, join->options.guest_path, err));
		if (ev->type == KS_RECORD_BUILD_ID) {
			struct ks_file_id file = as_guest_file(join, ev->file_id);

			ks_encode_file_id(&join->out, &file);
		} else if (ev->type == KS_RECORD_EVENT_UPDATE) {
			put_symbols(join, ev);
		} else {
			put_kernel_record(join, ev);
		}
		KS_TRY(ks_rewriter_add(rewriter, &join->out, err));
	}
	return 0;
}

/* The identifier is the first field of a sample, and the last of any other record. */
static int add_identifier(struct ks_join *join, struct ks_rewriter *rewriter,
			  const struct ks_event *ev, struct ks_error *err)
{
	const struct ks_attr *attr = join->events.attrs->list.items[ev->attr->index];
	uint32_t type = ks_load_u32(ev->record.data, ev->swap);
	uint64_t id = ev->id ?: attr->ids.items[0];
	struct ks_buf *out = &join->out;

	KS_TRY(check_room(ev, join->options.host_path, err));
	ks_encode_begin(out, type, ks_load_u16(ev->record.data + 4, ev->swap));
	if (type == PERF_RECORD_SAMPLE)
		ks_buf_u64(out, id);
	ks_buf_put(out, ev->record.data + KS_RECORD_HEADER_BYTES,
		   ev->record.len - KS_RECORD_HEADER_BYTES);
	if (type != PERF_RECORD_SAMPLE)
		ks_buf_u64(out, id);
	ks_store_u16(out->items + 6, (uint16_t)out->len, out->swap);
	return ks_rewriter_add(rewriter, out, err);
}

int ks_join_copy(struct ks_join *join, struct ks_rewriter *rewriter, const struct ks_event *ev,
		 struct ks_error *err)
{
	struct ks_join_vcpu *vcpu = ks_map_get(&join->vcpus_by_tid, (uint32_t)ev->tid);
	bool is_timed = ev->time_ns && ev->time_ns != UINT64_MAX;

	/* The guest's initial records follow the host's. */
	if (is_timed || ev->type == KS_RECORD_FINISHED_INIT)
		KS_TRY(write_guest_until(join, rewriter, is_timed ? ev->time_ns : 0, err));
	if (!ev->attr || ev->attr->index >= join->events.host_count)
		return ks_rewriter_copy(rewriter, ev, err);
	if (vcpu && is_timed && ev->cpu >= 0 && !ev->attr->from_guest)
		vcpu->host_cpu = ev->cpu;
	if (ev->attr->perf.sample_type & PERF_SAMPLE_IDENTIFIER)
		return ks_rewriter_copy(rewriter, ev, err);
	return add_identifier(join, rewriter, ev, err);
}

static void widen_sample_time(const struct ks_join *join, struct ks_rewriter *rewriter)
{
	KS_SCOPED(ks_buf) span = { .swap = join->host->swap };

	if (!join->samples || !join->host->first_sample_ns)
		return;
	ks_buf_u64(&span, KS_MIN(join->host->first_sample_ns, join->first_sample_ns));
	ks_buf_u64(&span, KS_MAX(join->host->last_sample_ns, join->last_sample_ns));
	ks_rewriter_set_feature(rewriter, KS_FEATURE_SAMPLE_TIME, &span);
}

int ks_join_finish(struct ks_join *join, struct ks_rewriter *rewriter, struct ks_error *err)
{
	KS_TRY(write_guest_until(join, rewriter, UINT64_MAX, err));
	widen_sample_time(join, rewriter);

	const struct ks_error *damage = ks_recording_damage(join->guest);

	if (damage)
		ks_warn(join->notes, "%s could be read only in part: %s", join->options.guest_path,
			damage->msg);
	ks_detail(join->notes,
		  "%" PRIu64 " records of the guest were added, %" PRIu64 " of them samples",
		  join->records, join->samples);
	return 0;
}

bool ks_join_is_damaged(const struct ks_join *join)
{
	return ks_recording_damage(join->guest);
}
