#include "capture/record/recorder.h"

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/host_features.h"
#include "capture/events/preamble.h"
#include "capture/host/diagnosis.h"
#include "capture/record/aux_trace.h"
#include "capture/record/bpf_events.h"
#include "capture/record/late_cpus.h"
#include "capture/synthesize/bpf_symbols.h"
#include "capture/synthesize/cgroup_records.h"
#include "capture/synthesize/kernels.h"
#include "capture/synthesize/tasks.h"
#include "perfdata/format/stack_dump.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

struct ks_recorder {
	struct ks_record_options options;
	struct ks_notes *notes;
	struct ks_event_list events;
	struct ks_annotators annotators;
	struct ks_vms *vms, own_vms; /* @own_vms is empty if the options lend a list */
	struct ks_vm_log *vm_log;
	uint64_t next_vm_cleanup_ns;
	struct ks_target target;
	struct ks_header header;
	struct ks_sampling sampling;
	struct ks_bpf_events *bpf_events; /* NULL if all come from perf_event */
	struct ks_late_cpus *late_cpus;
	struct ks_aux_trace *aux_trace; /* may be NULL */
	bool has_started, is_sampling;
	uint64_t guest_time_ns; /* at the start */
	struct ks_stream *stream;
};

void ks_recorder_free(struct ks_recorder *recorder)
{
	if (!recorder)
		return;
	ks_annotators_fini(&recorder->annotators);
	ks_stream_free(recorder->stream);
	ks_vm_log_free(recorder->vm_log);
	ks_auto_close(&recorder->sampling.epoll_fd);
	ks_bpf_events_free(recorder->bpf_events);
	ks_late_cpus_free(recorder->late_cpus);
	ks_aux_trace_free(recorder->aux_trace);
	ks_counters_fini(&recorder->sampling.counters);
	ks_header_fini(&recorder->header);
	ks_target_fini(&recorder->target);
	ks_vms_fini(&recorder->own_vms);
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
	if (content->chose_clock || recorder->aux_trace || !has_tracepoints || !source ||
	    (strcmp(source, "hpet") != 0 && strcmp(source, "acpi_pm") != 0))
		return;
	content->chose_clock = true;
	content->clock = CLOCK_MONOTONIC;
	ks_detail(recorder->notes, "the host does not trust its TSC, so times are monotonic");
}

static void complete_content(struct ks_recorder *recorder)
{
	struct ks_record_content *content = &recorder->options.content;
	bool dumps_stacks = ks_sampling_dumps_stacks(&recorder->sampling);

	/* perf's libunwind finds .eh_frame only through its mapping, which is one of data. */
	content->data_maps = content->data_addresses || dumps_stacks;
	/* A container may have another file at a path, whose tables would give wrong stacks. */
	content->all_build_ids |= dumps_stacks;
}

int ks_recorder_wake_on(struct ks_recorder *recorder, int fd, struct ks_error *err)
{
	return ks_sampling_wake_on(&recorder->sampling, fd, err);
}

/* What keeps BPF out may keep perf_event out too, so it is told only once that has worked. */
static int open_events(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_record_content *content = &recorder->options.content;
	struct ks_error why_no_bpf = { 0 };

	KS_TRY(ks_aux_trace_new(&recorder->events, &recorder->options, &recorder->target,
				recorder->notes, &recorder->aux_trace, err));
	/* BPF cannot read perf_event's own clock, which is the one that a trace is tied to. */
	if (recorder->options.tries_bpf && !recorder->aux_trace)
		recorder->bpf_events =
			ks_bpf_events_open(&recorder->sampling, recorder->vms, &why_no_bpf);
	if (recorder->bpf_events) {
		content->chose_clock = true;
		content->clock = CLOCK_MONOTONIC;
	}
	choose_clock(recorder);
	complete_content(recorder);
	KS_TRY(ks_sampling_open(&recorder->sampling, err));
	KS_TRY(ks_aux_trace_map(recorder->aux_trace, &recorder->sampling.counters, err));
	if (why_no_bpf.code)
		ks_warn(recorder->notes,
			"%s; recording through perf_event instead, which costs more with each exit",
			why_no_bpf.msg);
	return recorder->bpf_events
		       ? ks_recorder_wake_on(recorder, ks_bpf_events_fd(recorder->bpf_events), err)
		       : 0;
}

/* To perf, a record with no id has the layout of the first event. */
static const struct ks_attr *layout_of(const struct ks_recorder *recorder)
{
	return recorder->header.attrs.list.items[0];
}

static void describe_events(const struct ks_recorder *recorder, struct ks_buf *out)
{
	const struct ks_target *target = &recorder->target;

	ks_describe_clock(out, &recorder->sampling.counters.rings.items[0]);
	ks_describe_ids(out, &recorder->sampling.counters);
	ks_aux_trace_describe(recorder->aux_trace, out);
	for (size_t i = 0; i < recorder->events.specs.len; i++)
		ks_describe_event(out, recorder->header.attrs.list.items[i],
				  &recorder->events.specs.items[i]);
	for (size_t i = recorder->events.specs.len; i < recorder->header.attrs.list.len; i++)
		ks_describe_event(out, recorder->header.attrs.list.items[i], NULL);
	ks_describe_places(out, ks_target_is_by_thread(target) ? &target->tids : &ks_any_one,
			   &target->cpus);
}

static int describe_kernels(const struct ks_recorder *recorder, struct ks_buf *out,
			    struct ks_error *err)
{
	KS_SCOPED(ks_ints) mounted = { 0 };
	KS_SCOPED(ks_ints) guests = { 0 };

	if (recorder->options.content.no_code)
		return 0;
	if (recorder->options.symbols.guestmount)
		ks_list_numbered(&mounted, "%s", recorder->options.symbols.guestmount);
	KS_VEC_FOR_EACH(pid, &mounted)
		if (*pid > 0 && ks_vm_log_covers_process(recorder->vm_log, *pid))
			KS_VEC_PUSH(&guests, *pid);
	return ks_describe_kernels(out, ks_stream_session(recorder->stream)->machines, &guests,
				   layout_of(recorder), recorder->has_started, err);
}

int ks_recorder_open(const struct ks_record_options *options, struct ks_event_list *events,
		     struct ks_annotators *annotators, struct ks_notes *notes,
		     struct ks_recorder **out, struct ks_error *err)
{
	KS_AUTO(ks_recorder) recorder = KS_NEW(struct ks_recorder);

	recorder->options = *options;
	recorder->notes = notes;
	recorder->events = *events;
	*events = (struct ks_event_list){ 0 };
	recorder->annotators = *annotators;
	*annotators = (struct ks_annotators){ 0 };

	recorder->sampling = (struct ks_sampling){ &recorder->options,
						   &recorder->events,
						   &recorder->target,
						   &recorder->header.attrs,
						   notes,
						   .epoll_fd = -1 };
	recorder->late_cpus = ks_late_cpus_new(&recorder->sampling);
	recorder->vms = options->vms ?: &recorder->own_vms;
	if (!options->vms)
		ks_vms_watch(&recorder->own_vms);
	KS_TRY(ks_target_init(&recorder->target, &options->target, recorder->vms, err));
	ks_target_narrow_to_cgroups(&recorder->target, &recorder->events);
	KS_TRY(open_events(recorder, err));
	if (ks_vms_fd(recorder->vms) >= 0)
		KS_TRY(ks_recorder_wake_on(recorder, ks_vms_fd(recorder->vms), err));

	ks_host_features_set(&recorder->header, &recorder->events, options->argv);
	recorder->vm_log = ks_vm_log_new(recorder->vms, &recorder->target, &recorder->events,
					 &recorder->header);
	KS_TRY(ks_stream_open(&recorder->header, &options->symbols, notes, &recorder->stream, err));
	describe_events(recorder, ks_stream_records(recorder->stream));
	KS_TRY(describe_kernels(recorder, ks_stream_records(recorder->stream), err));
	*out = KS_TAKE(recorder);
	return 0;
}

/* Describes the cgroups of @pids, or all if that is NULL. */
static void describe_cgroups(const struct ks_recorder *recorder, const struct ks_ints *pids,
			     struct ks_buf *out)
{
	const struct ks_record_content *content = &recorder->options.content;

	if (content->cgroups && !(content->not_synthesized & KS_SYNTH_CGROUPS) &&
	    !ks_describe_cgroups(out, pids, layout_of(recorder)))
		ks_warn(recorder->notes, "cgroups get no names; mount cgroup2 on /sys/fs/cgroup");
}

/* Describes the processes @pids, or all if that is NULL. */
static void describe_tasks(const struct ks_recorder *recorder, const struct ks_ints *pids,
			   uint64_t maps_ns, struct ks_buf *out)
{
	const struct ks_record_content *content = &recorder->options.content;
	/* A child that waits to exec still has our maps. The kernel reports those of its program.
	 */
	bool awaits_exec = pids && recorder->target.starts_at_exec && !recorder->has_started;
	struct ks_task_synthesis wanted = {
		.pids = pids,
		.layout = layout_of(recorder),
		.namespaces = content->namespaces,
		.maps = !(content->not_synthesized & KS_SYNTH_MAPS) && !content->no_code &&
			!awaits_exec,
		.data_maps = content->data_maps,
		.build_ids = content->all_build_ids,
		.maps_ns = maps_ns,
	};

	if (!(content->not_synthesized & KS_SYNTH_TASKS))
		ks_describe_tasks(out, &wanted);
}

/* @pids are the target's processes. Where every task is tracked, all are described. */
static void describe_host(const struct ks_recorder *recorder, const struct ks_ints *pids,
			  struct ks_buf *out)
{
	const struct ks_target *target = &recorder->target;
	bool chooses_vms =
		(target->pids.len && !target->starts_at_exec) || ks_target_awaits_vms(target);
	bool wants_all = (ks_target_is_system_wide(target) && !target->cgroup) ||
			 (recorder->sampling.tracks_all_tasks && !target->is_filtered);

	if (recorder->sampling.counters.tracker->perf.ksymbol)
		ks_describe_bpf_programs(out, layout_of(recorder));
	describe_cgroups(recorder, chooses_vms ? pids : NULL, out);
	describe_tasks(recorder, wants_all ? NULL : pids, 0, out);
}

/* The mappings of a VM that has just started are dated, so that they follow its exec. */
static void log_vms(const struct ks_recorder *recorder, struct ks_buf *records)
{
	uint64_t last_round_ns = ks_vm_log_time_ns(recorder->vm_log);
	const struct ks_ints *new_vms = ks_vm_log_new_vms(recorder->vm_log);

	ks_vm_log_round(recorder->vm_log, records);
	ks_aux_trace_hide_others(recorder->aux_trace, recorder->vm_log, records);
	if (!new_vms->len)
		return;
	describe_cgroups(recorder, new_vms, records);
	describe_tasks(recorder, new_vms, last_round_ns, records);
}

/* A command's own guest time cannot be read once it has ended, so the host's is used. */
static uint64_t guest_time_ns(const struct ks_target *target)
{
	return ks_guest_time_ns(target->starts_at_exec ? &(struct ks_ints){ 0 } : &target->pids);
}

int ks_recorder_start(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);

	if (!recorder->sampling.counters.tracker->perf.enable_on_exec)
		ks_counters_start_tracker(&recorder->sampling.counters);
	describe_host(recorder,
		      recorder->target.cgroup ? &recorder->target.cgroup_pids
					      : &recorder->target.pids,
		      records);
	log_vms(recorder, records);
	KS_VEC_FOR_EACH(annotator, &recorder->annotators) {
		if (annotator->start)
			KS_TRY(annotator->start(annotator->context, recorder, err));
		if (annotator->describe)
			annotator->describe(annotator->context, recorder, records);
	}
	ks_encode_mark(records, KS_RECORD_FINISHED_INIT);
	KS_TRY(ks_stream_end_round(recorder->stream, err));
	if (!recorder->options.delay_ns)
		ks_recorder_begin_sampling(recorder);
	ks_late_cpus_start(recorder->late_cpus);
	recorder->has_started = true;
	return 0;
}

void ks_recorder_begin_sampling(struct ks_recorder *recorder)
{
	recorder->guest_time_ns = guest_time_ns(&recorder->target);
	ks_counters_start(&recorder->sampling.counters);
	ks_bpf_events_start(recorder->bpf_events);
	recorder->is_sampling = true;
}

bool ks_recorder_is_sampling(const struct ks_recorder *recorder)
{
	return recorder->is_sampling;
}

bool ks_recorder_traces_scheduler(const struct ks_recorder *recorder)
{
	KS_VEC_FOR_EACH(spec, &recorder->events.specs)
		if (spec->whole_host)
			return true;
	return false;
}

/* The target may have lost processes and gained children since the start. The session knows. */
static void list_target(const struct ks_recorder *recorder, struct ks_ints *pids)
{
	KS_MAP_FOR_EACH(slot, &ks_stream_session(recorder->stream)->machines->host->processes) {
		const struct ks_process *process = slot->value;

		if (process->live_threads &&
		    ks_vm_log_covers_process(recorder->vm_log, process->pid))
			KS_VEC_PUSH(pids, process->pid);
	}
}

static int write_preamble(struct ks_recorder *recorder, struct ks_error *err)
{
	KS_SCOPED(ks_buf) preamble = { 0 };
	KS_SCOPED(ks_ints) pids = { 0 };

	describe_events(recorder, &preamble);
	KS_TRY(describe_kernels(recorder, &preamble, err));
	list_target(recorder, &pids);
	describe_host(recorder, &pids, &preamble);
	ks_vm_log_describe_again(recorder->vm_log, &preamble);
	ks_bpf_events_describe(recorder->bpf_events, &preamble);
	KS_VEC_FOR_EACH(annotator, &recorder->annotators)
		if (annotator->describe)
			annotator->describe(annotator->context, recorder, &preamble);
	ks_encode_mark(&preamble, KS_RECORD_FINISHED_INIT);
	return ks_stream_write(recorder->stream, (struct ks_span){ preamble.items, preamble.len },
			       err);
}

void ks_recorder_checkpoint(struct ks_recorder *recorder)
{
	KS_VEC_FOR_EACH(annotator, &recorder->annotators)
		if (annotator->checkpoint)
			annotator->checkpoint(annotator->context, recorder,
					      ks_stream_records(recorder->stream));
}

static void describe_losses(struct ks_recorder *recorder, struct ks_buf *out)
{
	ks_late_cpus_describe_losses(recorder->late_cpus, out);
	ks_describe_losses(out, &recorder->sampling.counters);
}

int ks_recorder_end_recording(struct ks_recorder *recorder, struct ks_error *err)
{
	ks_recorder_checkpoint(recorder);
	describe_losses(recorder, ks_stream_records(recorder->stream));
	return ks_stream_end_recording(recorder->stream, err);
}

int ks_recorder_set_sink(struct ks_recorder *recorder, struct ks_sink sink, struct ks_error *err)
{
	KS_TRY(ks_stream_set_sink(recorder->stream, sink, err));
	return recorder->has_started ? write_preamble(recorder, err) : 0;
}

int ks_recorder_describe_again(struct ks_recorder *recorder, struct ks_error *err)
{
	KS_SCOPED(ks_buf) past = { 0 };

	/* The totals at the end are to count only from here. Earlier rounds tell their own losses.
	 */
	describe_losses(recorder, &past);
	ks_stream_forget_names(recorder->stream);
	return write_preamble(recorder, err);
}

int ks_recorder_fd(const struct ks_recorder *recorder)
{
	return recorder->sampling.epoll_fd;
}

int ks_recorder_collect(struct ks_recorder *recorder, struct ks_error *err)
{
	struct ks_buf *records = ks_stream_records(recorder->stream);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	ks_sampling_drop_ended_threads(&recorder->sampling);
	ks_vms_update(recorder->vms);
	ks_counters_drain(&recorder->sampling.counters, records);
	KS_TRY(ks_aux_trace_round(recorder->aux_trace, recorder->stream, err));
	ks_late_cpus_round(recorder->late_cpus, records);
	ks_stack_dumps_trim(records, &recorder->header.attrs);
	ks_bpf_events_round(recorder->bpf_events, recorder->stream, recorder->vm_log);
	log_vms(recorder, records);
	KS_VEC_FOR_EACH(annotator, &recorder->annotators)
		if (annotator->round)
			KS_TRY(annotator->round(annotator->context, recorder, records, err));
	if (now_ns >= recorder->next_vm_cleanup_ns) {
		ks_vms_forget_ended(&recorder->own_vms);
		recorder->next_vm_cleanup_ns = now_ns + KS_NS_PER_S;
	}
	return ks_stream_end_round(recorder->stream, err);
}

bool ks_recorder_target_is_gone(const struct ks_recorder *recorder)
{
	return recorder->sampling.tracks_all_tasks ? ks_target_has_ended(&recorder->target)
						   : !recorder->sampling.live_trackers;
}

int ks_recorder_finish(struct ks_recorder *recorder, struct ks_error *err)
{
	ks_late_cpus_finish(recorder->late_cpus, ks_stream_records(recorder->stream));
	ks_bpf_events_stop(recorder->bpf_events);
	ks_counters_stop(&recorder->sampling.counters);
	ks_aux_trace_end(recorder->aux_trace);
	KS_TRY(ks_recorder_collect(recorder, err));
	KS_VEC_FOR_EACH(annotator, &recorder->annotators)
		if (annotator->finish)
			KS_TRY(annotator->finish(annotator->context, recorder, err));
	ks_describe_losses(ks_stream_records(recorder->stream), &recorder->sampling.counters);
	ks_vm_log_note_gaps(recorder->vm_log, recorder->notes);
	return ks_stream_finish(recorder->stream, err);
}

struct ks_stream *ks_recorder_stream(const struct ks_recorder *recorder)
{
	return recorder->stream;
}

const struct ks_counters *ks_recorder_counters(const struct ks_recorder *recorder)
{
	return &recorder->sampling.counters;
}

struct ks_aux_trace *ks_recorder_aux_trace(const struct ks_recorder *recorder)
{
	return recorder->aux_trace;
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
	return recorder->vms;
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

struct ks_vm_activity ks_recorder_vm_activity(const struct ks_recorder *recorder)
{
	return ks_vm_log_activity(recorder->vm_log);
}

char *ks_recorder_explain_silence(const struct ks_recorder *recorder)
{
	struct ks_vm_activity seen = ks_recorder_vm_activity(recorder);
	const struct ks_attr *first = layout_of(recorder);
	uint64_t ran_ns = guest_time_ns(&recorder->target);
	KS_AUTO_FREE char *cause = NULL;

	if (!recorder->is_sampling)
		return NULL;
	ran_ns -= KS_MIN(ran_ns, recorder->guest_time_ns);
	if (seen.any_vm && !seen.any_exit &&
	    ks_header_find_tracepoint(&recorder->header, "kvm", "kvm_exit")) {
		cause = ks_explain_no_exits(ran_ns);
		return ks_format("no exit was seen: %s", cause);
	}
	if (seen.any_vm && !seen.any_guest_sample && recorder->options.guest &&
	    !first->tracepoint && !ks_attr_is_aux(&first->perf)) {
		cause = ks_explain_no_samples(first, ran_ns);
		return ks_format("no sample fell in a guest: %s", cause);
	}
	return NULL;
}
