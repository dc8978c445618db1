#include "capture/record/aux_trace.h"

#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/aux_pmu.h"
#include "capture/events/aux_ring.h"
#include "capture/events/refusals.h"
#include "perfdata/format/encode.h"
#include "perfdata/format/record.h"

/* These are perf's. The small ones fit into what any user may lock for each CPU. */
#define RING_BYTES ((size_t)4 << 20)
#define UNPRIVILEGED_RING_BYTES ((size_t)128 << 10)
#define UNPRIVILEGED_RECORDS_BYTES ((size_t)64 << 10)
/* Drivers fill one page while the other is read. */
#define MIN_RING_PAGES 2

/* The trace of one CPU. */
struct lane {
	struct ks_aux_ring ring;
	const struct ks_counter *first; /* of the counters that write to it */
	struct ks_ints fds;		/* of all of those */
	bool is_halted;			/* the ring was full, which stops the hardware */
};

struct ks_aux_trace {
	const struct ks_event_spec *spec; /* the first event that traces */
	const struct ks_record_options *options;
	const struct ks_target *target;
	struct ks_notes *notes;
	struct ks_aux_setup setup;
	size_t ring_bytes;

	struct ks_counters *counters;
	KS_VEC(struct lane) lanes; /* by a counter's cpu_index; unmapped where no event traces */
	bool is_snapshot_due, took_snapshot;
	uint64_t bytes;
};

void ks_aux_trace_free(struct ks_aux_trace *trace)
{
	if (!trace)
		return;
	KS_VEC_FOR_EACH(lane, &trace->lanes) {
		ks_aux_ring_fini(&lane->ring);
		ks_ints_fini(&lane->fds);
	}
	free(trace->lanes.items);
	free(trace);
}

KS_DEFINE_AUTO(ks_aux_trace)

/* ---- Before the events are opened ---- */

/* A CPU has one AUX ring, so only PMUs that serve different CPUs go together. */
static int find_event(const struct ks_event_list *events, const struct ks_event_spec **out,
		      struct ks_error *err)
{
	KS_VEC_FOR_EACH(spec, &events->specs) {
		if (!spec->aux)
			continue;
		if (spec->is_member)
			return ks_fail(err, -EINVAL, "%s has to lead its group; name it first",
				       spec->name);
		if (spec->attr.freq)
			return ks_fail(err, -EINVAL, "a trace has no frequency; drop freq from %s",
				       spec->name);
		for (const struct ks_event_spec *other = *out; other && other < spec; other++)
			if (other->aux &&
			    (other->aux != spec->aux || other->attr.type == spec->attr.type))
				return ks_fail(
					err, -EINVAL,
					"a recording can hold only one AUX trace; choose %s or %s",
					other->name, spec->name);
		*out = *out ?: spec;
	}
	return 0;
}

static int size_rings(struct ks_aux_trace *trace, struct ks_record_options *options,
		      struct ks_error *err)
{
	const struct ks_aux_options *aux = &options->aux;
	size_t page = (size_t)getpagesize();
	size_t wanted = aux->ring_pages * page ?: aux->snapshot_bytes;

	if (!wanted)
		wanted = geteuid() ? UNPRIVILEGED_RING_BYTES : RING_BYTES;
	for (trace->ring_bytes = MIN_RING_PAGES * page; trace->ring_bytes < wanted;)
		trace->ring_bytes *= 2;
	if (aux->snapshot_bytes > trace->ring_bytes)
		return ks_fail(err, -EINVAL,
			       "a snapshot of %" PRIu64 " bytes does not fit in a ring of %zu; "
			       "raise the second size of -m, or leave it out",
			       aux->snapshot_bytes, trace->ring_bytes);
	if (geteuid() && !options->ring_pages)
		options->ring_pages = KS_MAX(UNPRIVILEGED_RECORDS_BYTES / page, 1);
	return 0;
}

/* Whether a dummy event with these fields can be opened on all tasks. */
static bool can_watch_cpus(const struct ks_target *target, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	attr.disabled = attr.exclude_kernel = 1;

	KS_AUTO_CLOSE int fd = ks_perf_event_open(&attr, -1, target->cpus.items[0], -1);

	return fd >= 0;
}

/* The kernel tells of the code that it patches since Linux 5.9. */
static void ask_for_patches(struct ks_record_content *content, const struct ks_target *target)
{
	content->code_patches = can_watch_cpus(target, (struct perf_event_attr){ .text_poke = 1 });
}

static void ask_for_side_band(struct ks_aux_trace *trace, struct ks_record_content *content)
{
	const struct ks_aux_pmu *pmu = trace->spec->aux;

	/* Nobody knows which files the trace has passed through until it is decoded. */
	content->all_build_ids = true;
	if (pmu->timing_term && !ks_aux_term(trace->setup.events, trace->spec, pmu->timing_term))
		return;
	if (pmu->follows_cpus && !trace->spec->attr.exclude_kernel)
		ask_for_patches(content, trace->target);
	if (trace->options->aux.no_switches)
		return;
	content->cpu_switches = (pmu->follows_cpus || !ks_target_is_by_thread(trace->target)) &&
				can_watch_cpus(trace->target, (struct perf_event_attr){ 0 });
	/* perf's decoder gives up on a recording that has both kinds. */
	content->switches = !content->cpu_switches;
	trace->setup.switches = content->cpu_switches ? KS_AUX_CPU_SWITCHES : KS_AUX_TASK_SWITCHES;
}

static int check_without_trace(const struct ks_aux_options *aux, struct ks_notes *notes,
			       struct ks_error *err)
{
	if (aux->takes_snapshots)
		return ks_fail(err, -EINVAL,
			       "--snapshot needs an AUX trace, such as -e intel_pt//; for other "
			       "events, use --keep");
	if (aux->ring_pages)
		ks_warn(notes, "the second size of -m has no effect without an AUX trace");
	return 0;
}

int ks_aux_trace_new(struct ks_event_list *events, struct ks_record_options *options,
		     const struct ks_target *target, struct ks_notes *notes,
		     struct ks_aux_trace **out, struct ks_error *err)
{
	KS_AUTO(ks_aux_trace) trace = KS_NEW(struct ks_aux_trace);

	*trace = (struct ks_aux_trace){
		.options = options,
		.target = target,
		.notes = notes,
		.setup = { events, &target->cpus, options->period,
			   .is_snapshot = options->aux.takes_snapshots },
	};
	KS_TRY(find_event(events, &trace->spec, err));
	if (options->aux.kcore)
		ask_for_patches(&options->content, target);
	if (!trace->spec)
		return check_without_trace(&options->aux, notes, err);
	if (options->content.chose_clock)
		return ks_fail(err, -EINVAL, "%s is timed by the CPU's own clock; leave out -k",
			       trace->spec->name);
	KS_TRY(size_rings(trace, options, err));
	KS_VEC_FOR_EACH(spec, &events->specs) {
		if (!spec->aux)
			continue;
		KS_TRY(spec->aux->complete(&trace->setup, spec, notes, err));
		spec->attr.aux_watermark =
			(uint32_t)KS_MIN(trace->ring_bytes / spec->aux->wakeups, UINT32_MAX);
	}
	ask_for_side_band(trace, &options->content);
	*out = KS_TAKE(trace);
	return 0;
}

/* ---- Once they are open ---- */

static int map_lane(struct ks_aux_trace *trace, const struct ks_counter *counter,
		    struct ks_error *err)
{
	struct lane *lane = &trace->lanes.items[counter->cpu_index];

	KS_VEC_PUSH(&lane->fds, counter->fd);
	if (lane->first)
		return 0;
	lane->first = counter;

	int ret = ks_aux_ring_map(&lane->ring, &trace->counters->rings.items[counter->cpu_index],
				  counter->fd, trace->ring_bytes, trace->setup.is_snapshot);

	if (!ret)
		return 0;
	return ks_fail(err, ret,
		       "cannot map %zu KiB for each CPU's trace: %s; use a smaller -m ,PAGES, or "
		       "raise `ulimit -l` or kernel.perf_event_mlock_kb",
		       trace->ring_bytes >> 10, strerror(-ret));
}

int ks_aux_trace_map(struct ks_aux_trace *trace, struct ks_counters *counters, struct ks_error *err)
{
	if (!trace)
		return 0;
	/* Samples of other tasks can be dropped afterwards, but a trace would give them away. */
	if (trace->target->is_filtered && !trace->target->cgroup)
		return ks_fail(err, -EINVAL, "%s would trace all tasks here; %s", trace->spec->name,
			       trace->target->awaited_vms.len
				       ? "give --vm a VM that runs already, and leave out -a"
				       : "choose fewer threads with -t, or the host with -a");
	trace->counters = counters;
	while (trace->lanes.len < counters->sample_rings)
		KS_VEC_PUSH(&trace->lanes, (struct lane){ 0 });
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (ks_attr_is_aux(&counter->attr->perf))
			KS_TRY(map_lane(trace, counter, err));
	trace->setup.clock = ks_ring_read_control(&counters->rings.items[0]);
	if (!trace->setup.clock.cap_user_time_zero)
		ks_warn(trace->notes, "the kernel does not tie its times to the CPU's counter, so "
				      "perf cannot put the trace in order with other events");
	ks_detail(trace->notes, "each CPU's AUX ring has %zu KiB", trace->ring_bytes >> 10);
	return 0;
}

void ks_aux_trace_describe(const struct ks_aux_trace *trace, struct ks_buf *out)
{
	if (!trace)
		return;

	size_t start = ks_encode_begin(out, KS_RECORD_AUXTRACE_INFO, 0);

	ks_buf_u32(out, trace->spec->aux->info_type);
	ks_buf_u32(out, 0);
	trace->spec->aux->describe(&trace->setup, trace->spec, out);
	ks_encode_end(out, start, NULL);
}

/* ---- Rounds ---- */

/* Intel PT's packets have 56 bits of the TSC, and this gives the rest. Others only need it new. */
static uint64_t reference(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return ks_clock_ns(CLOCK_MONOTONIC_RAW);
#endif
}

static int write_piece(struct ks_aux_trace *trace, const struct lane *lane,
		       struct ks_aux_piece piece, struct ks_stream *stream, struct ks_error *err)
{
	static const uint8_t padding[sizeof(uint64_t)];
	size_t len = piece.parts[0].len + piece.parts[1].len;
	size_t padded = KS_ALIGN_UP(len, sizeof(padding));
	KS_SCOPED(ks_buf) record = { 0 };

	if (!len)
		return 0;

	size_t start = ks_encode_begin(&record, KS_RECORD_AUXTRACE, 0);

	ks_buf_u64(&record, padded);
	ks_buf_u64(&record, piece.offset);
	ks_buf_u64(&record, reference());
	ks_buf_u32(&record, (uint32_t)lane->first->cpu_index);
	ks_buf_s32(&record, lane->first->tid);
	ks_buf_s32(&record, lane->first->cpu);
	ks_encode_end(&record, start, NULL);
	trace->bytes += len;

	const struct ks_span parts[] = {
		{ record.items, record.len },
		piece.parts[0],
		piece.parts[1],
		{ padding, padded - len },
	};

	return ks_stream_write_trace(stream, parts, KS_ARRAY_LEN(parts), err);
}

/* When this returns, the driver has published all that the hardware wrote. */
static void pause_lane(const struct lane *lane)
{
	KS_VEC_FOR_EACH(fd, &lane->fds)
		ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
}

static void resume_lane(const struct ks_aux_trace *trace, const struct lane *lane)
{
	if (trace->counters->is_running)
		KS_VEC_FOR_EACH(fd, &lane->fds)
			ioctl(*fd, PERF_EVENT_IOC_ENABLE, 0);
}

static int take_snapshot(struct ks_aux_trace *trace, struct ks_stream *stream, struct ks_error *err)
{
	size_t max_bytes = trace->options->aux.snapshot_bytes ?: trace->ring_bytes;

	KS_VEC_FOR_EACH(lane, &trace->lanes)
		pause_lane(lane);
	/* The records that tell of the last bytes belong in the same file. */
	ks_counters_drain(trace->counters, ks_stream_records(stream));
	KS_VEC_FOR_EACH(lane, &trace->lanes) {
		if (!lane->first)
			continue;
		KS_TRY(write_piece(
			trace, lane,
			ks_aux_ring_snapshot(&lane->ring, max_bytes, trace->spec->aux->head_wraps),
			stream, err));
		resume_lane(trace, lane);
	}
	trace->is_snapshot_due = false;
	trace->took_snapshot = true;
	return 0;
}

/* All events of a recorder end their records alike: with the CPU, padding and the id. */
static int32_t cpu_of(const uint8_t *record, size_t size)
{
	return (int32_t)ks_load_u32(record + size - 2 * sizeof(uint64_t), false);
}

static void find_halted_lanes(struct ks_aux_trace *trace, const struct ks_buf *records)
{
	const size_t flags_at = KS_RECORD_HEADER_BYTES + 2 * sizeof(uint64_t);

	for (size_t at = 0, size; at < records->len; at += size) {
		const uint8_t *record = records->items + at;

		size = ks_record_size(record, false);
		if (ks_load_u32(record, false) != PERF_RECORD_AUX ||
		    !(ks_load_u64(record + flags_at, false) & PERF_AUX_FLAG_TRUNCATED))
			continue;
		KS_VEC_FOR_EACH(lane, &trace->lanes)
			lane->is_halted |= lane->first && lane->first->cpu == cpu_of(record, size);
	}
}

/*
 * The kernel means to disable an event whose ring is full, but Linux 6.12 only does so when its
 * task next leaves the CPU. Until then, enabling it would do nothing, so it is disabled here.
 */
static int drain_lane(struct ks_aux_trace *trace, struct lane *lane, struct ks_stream *stream,
		      struct ks_error *err)
{
	if (lane->is_halted)
		pause_lane(lane);

	struct ks_aux_piece piece = ks_aux_ring_take(&lane->ring);

	KS_TRY(write_piece(trace, lane, piece, stream, err));
	ks_aux_ring_release(&lane->ring);
	/* The record that tells of a halt may have been lost. */
	if (lane->is_halted || piece.parts[0].len)
		resume_lane(trace, lane);
	lane->is_halted = false;
	return 0;
}

int ks_aux_trace_round(struct ks_aux_trace *trace, struct ks_stream *stream, struct ks_error *err)
{
	if (!trace)
		return 0;
	if (trace->setup.is_snapshot)
		return trace->is_snapshot_due ? take_snapshot(trace, stream, err) : 0;
	find_halted_lanes(trace, ks_stream_records(stream));
	KS_VEC_FOR_EACH(lane, &trace->lanes)
		if (lane->first)
			KS_TRY(drain_lane(trace, lane, stream, err));
	return 0;
}

void ks_aux_trace_request_snapshot(struct ks_aux_trace *trace)
{
	if (trace)
		trace->is_snapshot_due = true;
}

void ks_aux_trace_end(struct ks_aux_trace *trace)
{
	if (!trace || !trace->setup.is_snapshot)
		return;
	trace->is_snapshot_due |= trace->options->aux.snapshot_at_end;
	if (!trace->is_snapshot_due && !trace->took_snapshot)
		ks_warn(trace->notes, "no snapshot was taken, so there is no trace; send SIGUSR2, "
				      "or take one at the end with -Se");
}

/* @ids are a pid and a tid. The kernel too gives 0 for a task that the reader may not know of. */
static bool hide_unless_covered(const struct ks_vm_log *log, uint8_t *ids)
{
	int32_t pid = (int32_t)ks_load_u32(ids, false);

	if (pid > 0 && ks_vm_log_covers_process(log, pid))
		return false;
	if (pid > 0)
		memset(ids, 0, 2 * sizeof(pid));
	return true;
}

/* The ids of the other task follow the header. Its own begin the trailer, which comes next. */
static bool keep_switch(void *log, struct ks_span record)
{
	uint8_t *other = (uint8_t *)record.data + KS_RECORD_HEADER_BYTES;

	if (ks_load_u32(record.data, false) != PERF_RECORD_SWITCH_CPU_WIDE)
		return true;

	bool hides_other = hide_unless_covered(log, other);
	bool hides_own = hide_unless_covered(log, other + 2 * sizeof(int32_t));

	return !hides_other || !hides_own;
}

void ks_aux_trace_hide_others(const struct ks_aux_trace *trace, const struct ks_vm_log *log,
			      struct ks_buf *records)
{
	if (trace && (trace->target->is_filtered || !ks_target_is_system_wide(trace->target)))
		ks_filter_records(records, keep_switch, (void *)log);
}

uint64_t ks_aux_trace_bytes(const struct ks_aux_trace *trace)
{
	return trace ? trace->bytes : 0;
}
