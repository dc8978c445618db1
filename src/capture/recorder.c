#include "capture/recorder.h"

#include <inttypes.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/host_features.h"
#include "capture/kernels.h"
#include "capture/tasks.h"

#define DEFAULT_FREQUENCY_HZ 4000
#define SAMPLING_RING_BYTES ((size_t)512 << 10)
#define TRACING_RING_BYTES ((size_t)4 << 20)

#define SAMPLE_FIELDS                                                                              \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD)

struct ks_recorder {
	struct ks_record_options options;
	struct ks_notes *notes;
	struct ks_event_list events;
	struct ks_companions companions;
	struct ks_vms vms;
	struct ks_vm_log *vm_log;
	uint64_t next_forgetting_ns;
	struct ks_target target;
	struct ks_header header;
	struct ks_counters counters;
	const struct ks_attr *tracker; /* the event that carries comm, mmap and task records */
	int epoll_fd;
	size_t watched;
	struct ks_stream *stream;
};

void ks_recorder_free(struct ks_recorder *recorder)
{
	if (!recorder)
		return;
	ks_companions_fini(&recorder->companions);
	ks_stream_free(recorder->stream);
	ks_vm_log_free(recorder->vm_log);
	ks_auto_close(&recorder->epoll_fd);
	ks_counters_fini(&recorder->counters);
	ks_header_fini(&recorder->header);
	ks_target_fini(&recorder->target);
	ks_vms_fini(&recorder->vms);
	ks_event_list_fini(&recorder->events);
	free(recorder);
}

static uint64_t choose_frequency(const struct ks_recorder *recorder)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/sys/kernel/perf_event_max_sample_rate");
	uint64_t wanted = recorder->options.frequency_hz ?: DEFAULT_FREQUENCY_HZ, limit;

	if (!text || !ks_parse_u64(text, 10, &limit) || wanted <= limit)
		return wanted;
	if (recorder->options.frequency_hz && wanted != UINT64_MAX)
		ks_warn(recorder->notes,
			"sampling at %" PRIu64 " Hz, which is kernel.perf_event_max_sample_rate",
			limit);
	return limit;
}

static void set_common_fields(const struct ks_recorder *recorder, struct perf_event_attr *attr)
{
	attr->sample_type |= SAMPLE_FIELDS;
	attr->read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;
	attr->sample_id_all = 1;
	attr->disabled = 1;
	attr->inherit = !ks_target_is_system_wide(&recorder->target);
	attr->enable_on_exec = recorder->target.starts_at_exec;
}

static struct perf_event_attr sampling_attr(const struct ks_recorder *recorder,
					    const struct ks_event_spec *spec)
{
	const struct ks_record_options *options = &recorder->options;
	struct perf_event_attr attr = spec->attr;
	bool is_tracepoint = attr.type == PERF_TYPE_TRACEPOINT;

	set_common_fields(recorder, &attr);
	attr.sample_type |= (is_tracepoint ? PERF_SAMPLE_RAW : 0) |
			    (options->call_chains ? PERF_SAMPLE_CALLCHAIN : 0);
	attr.freq = !is_tracepoint && !options->period;
	attr.sample_period = attr.freq ? choose_frequency(recorder) : options->period ?: 1;
	/* With a period in the sample, a software event would fire on every occurrence. */
	if (!attr.freq && !is_tracepoint)
		attr.sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
	if (!spec->chose_side && !is_tracepoint) {
		attr.exclude_host = !options->host;
		attr.exclude_guest = !options->guest;
	}
	return attr;
}

static int open_event(struct ks_recorder *recorder, const char *name, struct perf_event_attr attr,
		      struct ks_error *err)
{
	KS_VEC_FOR_EACH(companion, &recorder->companions)
		if (companion->adjust)
			companion->adjust(companion->context, &attr);
	return ks_counters_open(&recorder->counters, &recorder->target, name, attr,
				&recorder->header.attrs, recorder->notes, err);
}

static int open_sampling_event(struct ks_recorder *recorder, const struct ks_event_spec *spec,
			       struct ks_error *err)
{
	struct perf_event_attr attr = sampling_attr(recorder, spec);
	size_t before = recorder->counters.list.len;
	int ret = open_event(recorder, spec->name, attr, err);

	if (ret != -ENOENT || !spec->is_default || recorder->counters.list.len != before)
		return ret;
	ks_detail(recorder->notes, "there is no PMU, so cpu-clock stands in for %s", spec->name);
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_CPU_CLOCK;
	return open_event(recorder, "cpu-clock", attr, err);
}

/* An event of its own, so that it can run while /proc is read and before sampling starts. */
static int open_tracker(struct ks_recorder *recorder, struct ks_error *err)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_period = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.mmap = 1,
		.mmap2 = 1,
		.comm = 1,
		.comm_exec = 1,
		.task = 1,
	};
	const struct ks_attrs *attrs = &recorder->header.attrs;

	set_common_fields(recorder, &attr);
	KS_TRY(open_event(recorder, "dummy:u", attr, err));
	recorder->tracker = attrs->list.items[attrs->list.len - 1];
	return 0;
}

static int open_counters(struct ks_recorder *recorder, struct ks_error *err)
{
	size_t ring_bytes = SAMPLING_RING_BYTES, pages = recorder->options.ring_pages;

	KS_VEC_FOR_EACH(spec, &recorder->events.specs) {
		KS_TRY(open_sampling_event(recorder, spec, err));
		if (spec->attr.type == PERF_TYPE_TRACEPOINT)
			ring_bytes = TRACING_RING_BYTES;
	}
	KS_TRY(open_tracker(recorder, err));
	return ks_counters_map(&recorder->counters, pages ?: ring_bytes / (size_t)getpagesize(),
			       pages, recorder->notes, err);
}

int ks_recorder_wake_on(struct ks_recorder *recorder, int fd, struct ks_error *err)
{
	struct epoll_event watch = { .events = EPOLLIN, .data.fd = -1 };

	if (epoll_ctl(recorder->epoll_fd, EPOLL_CTL_ADD, fd, &watch))
		return ks_fail(err, ks_errno(), "cannot wait for events: %m");
	return 0;
}

/* A ring wakes every event that writes to it, and an event hangs up when its thread is gone. */
static int watch_counters(struct ks_recorder *recorder, struct ks_error *err)
{
	recorder->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	KS_VEC_FOR_EACH(counter, &recorder->counters.list) {
		struct epoll_event watch = { .events = EPOLLIN, .data.fd = counter->fd };

		if (counter->attr != recorder->tracker)
			continue;
		if (epoll_ctl(recorder->epoll_fd, EPOLL_CTL_ADD, counter->fd, &watch))
			return ks_fail(err, ks_errno(), "cannot wait for events: %m");
		recorder->watched++;
	}

	int news = ks_vms_fd(&recorder->vms);

	return news < 0 ? 0 : ks_recorder_wake_on(recorder, news, err);
}

/* To perf, a record with no id has the layout of the first event. */
static const struct ks_attr *layout_of(const struct ks_recorder *recorder)
{
	return recorder->header.attrs.list.items[0];
}

int ks_recorder_open(const struct ks_record_options *options, struct ks_event_list *events,
		     struct ks_companions *companions, struct ks_notes *notes,
		     struct ks_recorder **out, struct ks_error *err)
{
	KS_AUTO(ks_recorder) recorder = KS_NEW(struct ks_recorder);

	recorder->options = *options;
	recorder->notes = notes;
	recorder->epoll_fd = -1;
	recorder->events = *events;
	*events = (struct ks_event_list){ 0 };
	recorder->companions = *companions;
	*companions = (struct ks_companions){ 0 };

	ks_vms_watch(&recorder->vms);
	KS_TRY(ks_target_init(&recorder->target, &options->target, &recorder->vms, err));
	KS_TRY(open_counters(recorder, err));
	KS_TRY(watch_counters(recorder, err));

	ks_host_features_set(&recorder->header, &recorder->events, options->argv);
	recorder->vm_log = ks_vm_log_new(&recorder->vms, &recorder->target, &recorder->header);
	KS_TRY(ks_stream_open(&recorder->header, &options->symbols, notes, &recorder->stream, err));
	KS_TRY(ks_describe_kernels(ks_stream_records(recorder->stream),
				   ks_stream_session(recorder->stream)->machines,
				   layout_of(recorder), err));
	if (options->output)
		KS_TRY(ks_stream_keep(recorder->stream, options->output, err));
	*out = KS_TAKE(recorder);
	return 0;
}

int ks_recorder_start(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);
	bool now = !recorder->target.starts_at_exec;

	if (now)
		ks_counters_enable(&recorder->counters, recorder->tracker, true);
	ks_describe_tasks(records, &recorder->target, layout_of(recorder));
	ks_vm_log_round(recorder->vm_log, records);
	KS_VEC_FOR_EACH(companion, &recorder->companions)
		if (companion->start)
			KS_TRY(companion->start(companion->context, recorder, err));
	ks_encode_mark(records, KS_RECORD_FINISHED_INIT);
	KS_TRY(ks_stream_end_round(recorder->stream, err));
	if (now)
		ks_counters_enable(&recorder->counters, NULL, true);
	return 0;
}

int ks_recorder_fd(const struct ks_recorder *recorder)
{
	return recorder->epoll_fd;
}

static void drop_ended_threads(struct ks_recorder *recorder)
{
	struct epoll_event ready[256];
	int count = epoll_wait(recorder->epoll_fd, ready, KS_ARRAY_LEN(ready), 0);

	for (int i = 0; i < count; i++)
		if (ready[i].data.fd >= 0 && ready[i].events & (EPOLLHUP | EPOLLERR) &&
		    !epoll_ctl(recorder->epoll_fd, EPOLL_CTL_DEL, ready[i].data.fd, NULL))
			recorder->watched--;
}

int ks_recorder_collect(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	drop_ended_threads(recorder);
	ks_vms_update(&recorder->vms);
	KS_VEC_FOR_EACH(ring, &recorder->counters.rings)
		ks_ring_drain(ring, records);
	ks_vm_log_round(recorder->vm_log, records);
	KS_VEC_FOR_EACH(companion, &recorder->companions)
		if (companion->round)
			KS_TRY(companion->round(companion->context, recorder, records, err));
	if (now_ns >= recorder->next_forgetting_ns) {
		ks_vms_forget_ended(&recorder->vms);
		recorder->next_forgetting_ns = now_ns + KS_NS_PER_S;
	}
	return ks_stream_end_round(recorder->stream, err);
}

bool ks_recorder_target_is_gone(const struct ks_recorder *recorder)
{
	return !recorder->watched;
}

/* A ring that stays full to the end never gets to write its LOST record. */
static void put_lost_totals(struct ks_recorder *recorder)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);

	KS_VEC_FOR_EACH(counter, &recorder->counters.list) {
		struct ks_stamp stamp = { counter->attr, .id = counter->id, .cpu = counter->cpu };
		uint64_t lost = ks_counter_lost(counter);

		if (!lost)
			continue;

		size_t start = ks_encode_begin(records, PERF_RECORD_LOST_SAMPLES, 0);

		ks_buf_u64(records, lost);
		ks_encode_end(records, start, &stamp);
	}
}

int ks_recorder_finish(struct ks_recorder *recorder, struct ks_error *err)
{
	ks_counters_enable(&recorder->counters, NULL, false);
	KS_TRY(ks_recorder_collect(recorder, err));
	KS_VEC_FOR_EACH(companion, &recorder->companions)
		if (companion->finish)
			KS_TRY(companion->finish(companion->context, recorder, err));
	put_lost_totals(recorder);
	return ks_stream_finish(recorder->stream, err);
}

struct ks_stream *ks_recorder_stream(const struct ks_recorder *recorder)
{
	return recorder->stream;
}

const struct ks_counters *ks_recorder_counters(const struct ks_recorder *recorder)
{
	return &recorder->counters;
}

const struct ks_record_options *ks_recorder_options(const struct ks_recorder *recorder)
{
	return &recorder->options;
}

const struct ks_target *ks_recorder_target(const struct ks_recorder *recorder)
{
	return &recorder->target;
}

struct ks_notes *ks_recorder_notes(const struct ks_recorder *recorder)
{
	return recorder->notes;
}

struct ks_vms *ks_recorder_vms(struct ks_recorder *recorder)
{
	return &recorder->vms;
}

bool ks_recorder_covers(const struct ks_recorder *recorder, const struct ks_vm *vm)
{
	return ks_vm_log_covers(recorder->vm_log, vm);
}

void ks_recorder_vm_rebooted(struct ks_recorder *recorder, struct ks_vm *vm, uint64_t time_ns,
			     struct ks_buf *out)
{
	vm->boot++;
	ks_vm_log_put(recorder->vm_log, vm, time_ns, out);
}

uint64_t ks_recorder_time_ns(const struct ks_recorder *recorder)
{
	return ks_vm_log_time_ns(recorder->vm_log);
}

struct ks_vm_sightings ks_recorder_sightings(const struct ks_recorder *recorder)
{
	return ks_vm_log_sightings(recorder->vm_log);
}
