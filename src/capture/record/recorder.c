#include "capture/record/recorder.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/host_features.h"
#include "capture/events/preamble.h"
#include "capture/host/diagnosis.h"
#include "capture/record/kernels.h"
#include "capture/record/late_cpus.h"
#include "capture/record/sampling.h"
#include "capture/synthesize/bpf_symbols.h"
#include "capture/synthesize/cgroup_records.h"
#include "capture/synthesize/tasks.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

enum watch_kind { WATCH_OTHER, WATCH_TRACKER };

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
	struct ks_late_cpus *late_cpus;
	int epoll_fd;
	size_t trackers; /* whose threads have not ended */
	bool tracks_all_tasks;
	uint64_t guest_time_ns; /* at the start */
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
	ks_late_cpus_free(recorder->late_cpus);
	ks_counters_fini(&recorder->counters);
	ks_header_fini(&recorder->header);
	ks_target_fini(&recorder->target);
	ks_vms_fini(&recorder->vms);
	ks_event_list_fini(&recorder->events);
	free(recorder);
}

/*
 * Where the TSC is unstable, each CPU has a scheduler clock of its own, which may also stand still.
 * A vCPU that moves then seems to enter before it has exited, and that exit would not be counted.
 */
static void choose_clock(struct ks_recorder *recorder)
{
	struct ks_record_content *content = &recorder->options.content;
	KS_AUTO_FREE char *source = ks_read_text(CLOCK_SOURCE);
	bool has_tracepoints = false;

	KS_VEC_FOR_EACH(spec, &recorder->events.specs)
		has_tracepoints |= spec->attr.type == PERF_TYPE_TRACEPOINT;
	if (content->chose_clock || !has_tracepoints || !source ||
	    (strcmp(source, "hpet") != 0 && strcmp(source, "acpi_pm") != 0))
		return;
	content->chose_clock = true;
	content->clock = CLOCK_MONOTONIC;
	ks_detail(recorder->notes, "the host does not trust its TSC, so times are monotonic");
}

static int open_counters(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_sampling sampling = { &recorder->options, &recorder->events, &recorder->target,
					recorder->notes };

	return ks_sampling_open(&sampling, &recorder->counters, &recorder->header.attrs, err);
}

static int watch(struct ks_recorder *recorder, int fd, enum watch_kind kind, struct ks_error *err)
{
	struct epoll_event wanted = { .events = EPOLLIN,
				      .data.u64 = ks_key_of_pair(kind, (uint32_t)fd) };

	if (epoll_ctl(recorder->epoll_fd, EPOLL_CTL_ADD, fd, &wanted) && errno != EEXIST)
		return ks_fail(err, ks_errno(), "cannot wait for events: %m");
	return 0;
}

int ks_recorder_wake_on(struct ks_recorder *recorder, int fd, struct ks_error *err)
{
	return watch(recorder, fd, WATCH_OTHER, err);
}

/* A ring wakes every event that writes to it, and an event hangs up when its thread is gone. */
static int watch_counters(struct ks_recorder *recorder, struct ks_error *err)
{
	recorder->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	KS_VEC_FOR_EACH(counter, &recorder->counters.list) {
		if (counter->attr == recorder->counters.tracker) {
			KS_TRY(watch(recorder, counter->fd, WATCH_TRACKER, err));
			recorder->trackers++;
			recorder->tracks_all_tasks = counter->tid < 0;
		} else if (!counter->attr->index) {
			KS_TRY(watch(recorder, counter->fd, WATCH_OTHER, err));
		}
	}
	KS_VEC_FOR_EACH(ring, &recorder->counters.rings)
		KS_TRY(watch(recorder, ring->fd, WATCH_OTHER, err));

	int news = ks_vms_fd(&recorder->vms);

	return news < 0 ? 0 : ks_recorder_wake_on(recorder, news, err);
}

/* To perf, a record with no id has the layout of the first event. */
static const struct ks_attr *layout_of(const struct ks_recorder *recorder)
{
	return recorder->header.attrs.list.items[0];
}

static void describe_events(const struct ks_recorder *recorder, struct ks_buf *out)
{
	const struct ks_target *target = &recorder->target;

	ks_describe_clock(out, &recorder->counters.rings.items[0]);
	ks_describe_ids(out, &recorder->counters);
	for (size_t i = 0; i < recorder->events.specs.len; i++)
		ks_describe_event(out, recorder->header.attrs.list.items[i],
				  &recorder->events.specs.items[i]);
	ks_describe_event(out, recorder->counters.tracker, NULL);
	ks_describe_places(out, ks_target_is_by_thread(target) ? &target->tids : &ks_any_one,
			   &target->cpus);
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

	recorder->late_cpus = ks_late_cpus_new(recorder, &recorder->events);
	ks_vms_watch(&recorder->vms);
	KS_TRY(ks_target_init(&recorder->target, &options->target, &recorder->vms, err));
	choose_clock(recorder);
	KS_TRY(open_counters(recorder, err));
	KS_TRY(watch_counters(recorder, err));

	ks_host_features_set(&recorder->header, &recorder->events, options->argv);
	recorder->vm_log = ks_vm_log_new(&recorder->vms, &recorder->target, &recorder->events,
					 &recorder->header);
	KS_TRY(ks_stream_open(&recorder->header, &options->symbols, notes, &recorder->stream, err));
	describe_events(recorder, ks_stream_records(recorder->stream));
	if (!options->content.no_code)
		KS_TRY(ks_describe_kernels(ks_stream_records(recorder->stream),
					   ks_stream_session(recorder->stream)->machines,
					   recorder->vm_log, layout_of(recorder), err));
	*out = KS_TAKE(recorder);
	return 0;
}

/* With @pids NULL, all of them. */
static void describe_cgroups(const struct ks_recorder *recorder, const struct ks_ints *pids,
			     struct ks_buf *out)
{
	const struct ks_record_content *content = &recorder->options.content;

	if (content->cgroups && !(content->not_synthesized & KS_SYNTH_CGROUPS) &&
	    !ks_describe_cgroups(out, pids, layout_of(recorder)))
		ks_warn(recorder->notes, "cgroups get no names; mount cgroup2 on /sys/fs/cgroup");
}

static void describe_host(const struct ks_recorder *recorder, struct ks_buf *out)
{
	const struct ks_target *target = &recorder->target;
	const struct ks_attr *layout = layout_of(recorder);
	bool chooses_vms = (target->pids.len && !target->starts_at_exec) || target->awaited_vms.len;
	bool samples_others = recorder->tracks_all_tasks && !target->is_sifted;

	if (recorder->counters.tracker->perf.ksymbol)
		ks_describe_bpf_programs(out, layout);
	describe_cgroups(recorder, chooses_vms ? &target->pids : NULL, out);
	ks_describe_tasks(out, samples_others ? NULL : target, 0, &recorder->options.content,
			  layout);
}

/* The mappings of a VM that has just started are dated, so that they follow its exec. */
static void log_vms(const struct ks_recorder *recorder, struct ks_buf *records)
{
	uint64_t last_round_ns = ks_vm_log_time_ns(recorder->vm_log);

	ks_vm_log_round(recorder->vm_log, records);

	const struct ks_target newcomers = { .pids = *ks_vm_log_newcomers(recorder->vm_log) };

	if (!newcomers.pids.len)
		return;
	describe_cgroups(recorder, &newcomers.pids, records);
	ks_describe_tasks(records, &newcomers, last_round_ns, &recorder->options.content,
			  layout_of(recorder));
}

/* Our command's own count ends with it. */
static uint64_t guest_time_ns(const struct ks_target *target)
{
	return ks_guest_time_ns(target->starts_at_exec ? &(struct ks_ints){ 0 } : &target->pids);
}

int ks_recorder_start(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);

	if (!recorder->counters.tracker->perf.enable_on_exec)
		ks_counters_start_tracker(&recorder->counters);
	describe_host(recorder, records);
	log_vms(recorder, records);
	KS_VEC_FOR_EACH(companion, &recorder->companions) {
		if (companion->start)
			KS_TRY(companion->start(companion->context, recorder, err));
		if (companion->describe)
			companion->describe(companion->context, recorder, records);
	}
	ks_encode_mark(records, KS_RECORD_FINISHED_INIT);
	KS_TRY(ks_stream_end_round(recorder->stream, err));
	recorder->guest_time_ns = guest_time_ns(&recorder->target);
	ks_counters_start(&recorder->counters);
	ks_late_cpus_start(recorder->late_cpus);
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

	for (int i = 0; i < count; i++) {
		uint64_t kind_and_fd = ready[i].data.u64;

		if (ready[i].events & EPOLLHUP &&
		    !epoll_ctl(recorder->epoll_fd, EPOLL_CTL_DEL, (int)(uint32_t)kind_and_fd, NULL))
			recorder->trackers -= kind_and_fd >> 32 == WATCH_TRACKER;
	}
}

int ks_recorder_collect(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	drop_ended_threads(recorder);
	ks_vms_update(&recorder->vms);
	ks_counters_drain(&recorder->counters, records);
	ks_late_cpus_round(recorder->late_cpus, records);
	log_vms(recorder, records);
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
	return recorder->tracks_all_tasks ? ks_target_has_ended(&recorder->target)
					  : !recorder->trackers;
}

bool ks_recorder_is_full(const struct ks_recorder *recorder)
{
	return recorder->options.max_bytes &&
	       ks_stream_size(recorder->stream) >= recorder->options.max_bytes;
}

int ks_recorder_finish(struct ks_recorder *recorder, struct ks_error *err)
{
	ks_late_cpus_finish(recorder->late_cpus, ks_stream_records(recorder->stream));
	ks_counters_stop(&recorder->counters);
	KS_TRY(ks_recorder_collect(recorder, err));
	KS_VEC_FOR_EACH(companion, &recorder->companions)
		if (companion->finish)
			KS_TRY(companion->finish(companion->context, recorder, err));
	ks_describe_losses(ks_stream_records(recorder->stream), &recorder->counters);
	ks_vm_log_note_gaps(recorder->vm_log, recorder->notes);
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

const struct ks_late_cpus *ks_recorder_late_cpus(const struct ks_recorder *recorder)
{
	return recorder->late_cpus;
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

char *ks_recorder_explain_silence(const struct ks_recorder *recorder)
{
	struct ks_vm_sightings seen = ks_recorder_sightings(recorder);
	const struct ks_attr *first = layout_of(recorder);
	uint64_t ran_ns = guest_time_ns(&recorder->target);
	KS_AUTO_FREE char *cause = NULL;

	ran_ns -= KS_MIN(ran_ns, recorder->guest_time_ns);
	if (seen.any_vm && !seen.any_exit &&
	    ks_header_find_tracepoint(&recorder->header, "kvm", "kvm_exit")) {
		cause = ks_explain_no_exits(ran_ns);
		return ks_format("no exit was seen: %s", cause);
	}
	if (seen.any_vm && !seen.any_guest_sample && recorder->options.guest &&
	    !first->tracepoint) {
		cause = ks_explain_no_samples(first, ran_ns);
		return ks_format("no sample fell in a guest: %s", cause);
	}
	return NULL;
}
