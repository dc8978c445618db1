#include "analysis/records/script.h"

#include "analysis/records/record_text.h"
#include "analysis/records/script_line.h"
#include "base/text.h"
#include "machine/model/late_loads.h"
#include "machine/model/vm_names.h"
#include "machine/names/sample_stack.h"
#include "perfdata/read/aux_gaps.h"

/*
 * Our recorder writes a name a few rounds after the first sample that needs it. So the events of
 * its recordings are held back for longer than that, as far as this much memory goes.
 */
#define HOLD_NS (2 * KS_NS_PER_S)
/* A pipe cannot be read ahead, so events wait this long for a symbol file to be verified. */
#define EVIDENCE_HOLD_NS (10 * KS_NS_PER_S)
#define MAX_HELD_BYTES ((size_t)64 << 20)

/* A held event is followed in memory by its frames, raw data and description. */
struct held {
	struct held *next;
	size_t size;
	const struct ks_script_style *style;
	struct ks_script_event event;
};

struct ks_script {
	struct ks_session *session;
	const struct ks_filter *filter;
	const struct ks_script_options *options;
	struct ks_map styles; /* by attr */
	struct ks_vm_labels labels;
	struct ks_arena arena;

	struct held *oldest, **newest;
	size_t held_bytes;
	uint64_t shown, epoch_ns; /* what times are shown relative to */
	struct ks_frame frames[KS_MAX_STACK_DEPTH];
};

struct ks_script *ks_script_new(struct ks_session *session, const struct ks_filter *filter,
				const struct ks_script_options *options)
{
	struct ks_script *script = KS_NEW(struct ks_script);

	ks_session_choose_vms(session, filter);
	script->session = session;
	script->filter = filter;
	script->options = options;
	script->newest = &script->oldest;
	return script;
}

void ks_script_free(struct ks_script *script)
{
	if (!script)
		return;
	for (struct held *held; (held = script->oldest); free(held))
		script->oldest = held->next;
	ks_map_fini(&script->styles);
	ks_vm_labels_fini(&script->labels);
	ks_arena_fini(&script->arena);
	free(script);
}

static const struct ks_script_style *style_of(struct ks_script *script, const struct ks_attr *attr)
{
	struct ks_script_style *style = ks_map_get(&script->styles, attr->index);
	const struct ks_header *header = script->session->header;
	const char *lacking;

	if (style)
		return style;
	style = KS_ARENA_NEW(&script->arena, struct ks_script_style);
	ks_map_put(&script->styles, attr->index, style);
	style->fields = ks_script_fields_of(&script->options->fields, attr, &lacking);
	style->event = attr->name;
	style->nanoseconds = script->options->nanoseconds;
	style->stacked =
		attr->perf.sample_type & PERF_SAMPLE_CALLCHAIN && !script->options->hide_call_graph;
	KS_VEC_FOR_EACH(other, &header->attrs.list)
		if (!ks_attr_is_dummy(*other))
			style->event_width =
				KS_MAX(style->event_width, ks_text_width((*other)->name));
	if (attr->tracepoint && attr->perf.sample_type & PERF_SAMPLE_RAW)
		style->trace = ks_print_format_new(attr->tracepoint, header->tracepoints.long_size,
						   &script->arena);
	if (lacking && !ks_attr_is_dummy(attr))
		ks_warn(script->session->notes, "the samples of %s hold no '%s', so it is left out",
			attr->name, lacking);
	return style;
}

static uint64_t time_to_show(struct ks_script *script, uint64_t time_ns)
{
	const struct ks_script_options *options = script->options;
	uint64_t epoch_ns = script->epoch_ns ?: time_ns;

	if (!options->relative_time && !options->delta_time)
		return time_ns;
	script->epoch_ns = options->delta_time ? time_ns : epoch_ns;
	return time_ns - KS_MIN(epoch_ns, time_ns);
}

static void show(struct ks_script *script, const struct ks_script_style *style,
		 const struct ks_script_event *event, struct ks_buf *out)
{
	struct ks_machines *machines = script->session->machines;

	if (event->frames && ks_filter_selects_code(script->filter)) {
		struct ks_name name = ks_place_name(machines, event->frames->place);

		if (!ks_filter_takes_code(script->filter, event->frames->place, &name))
			return;
	}

	struct ks_script_event timed = *event;

	timed.time_ns = time_to_show(script, event->time_ns);
	if (style->fields & KS_SHOW_VM && event->vm)
		timed.vm_label = ks_machine_label(&script->labels, machines, event->vm);
	ks_script_line(out, machines, style, &timed);
	script->shown++;
}

static const void *append(uint8_t **room, const void *data, size_t size)
{
	const void *copy = size ? memcpy(*room, data, size) : NULL;

	*room += size;
	return copy;
}

static void hold(struct ks_script *script, const struct ks_script_style *style,
		 const struct ks_script_event *event)
{
	size_t frame_bytes = event->depth * sizeof(*event->frames);
	size_t text_bytes = event->description ? strlen(event->description) + 1 : 0;
	size_t size = sizeof(struct held) + frame_bytes + event->raw.len + text_bytes;
	struct held *held = ks_realloc(NULL, 1, size);
	uint8_t *room = (uint8_t *)(held + 1);

	*held = (struct held){ .size = size, .style = style, .event = *event };
	held->event.frames = append(&room, event->frames, frame_bytes);
	held->event.raw.data = append(&room, event->raw.data, event->raw.len);
	held->event.description = append(&room, event->description, text_bytes);
	*script->newest = held;
	script->newest = &held->next;
	script->held_bytes += size;
}

static void show_oldest(struct ks_script *script, struct ks_buf *out)
{
	struct held *held = script->oldest;

	script->oldest = held->next;
	if (!script->oldest)
		script->newest = &script->oldest;
	script->held_bytes -= held->size;
	show(script, held->style, &held->event, out);
	free(held);
}

static void show_or_hold(struct ks_script *script, const struct ks_script_style *style,
			 const struct ks_script_event *event, struct ks_buf *out)
{
	const struct ks_session *session = script->session;
	uint64_t hold_ns = session->header->format_version ? HOLD_NS : 0;

	if (ks_loads_may_be_late(session->machines))
		hold_ns = KS_LATE_LOAD_SETTLED_NS;
	if (session->gathers_evidence && !ks_recording_can_reopen(session->recording))
		hold_ns = EVIDENCE_HOLD_NS;
	if (!hold_ns) {
		show(script, style, event, out);
		return;
	}
	hold(script, style, event);
	while (script->oldest && (script->held_bytes > MAX_HELD_BYTES ||
				  event->time_ns > script->oldest->event.time_ns + hold_ns))
		show_oldest(script, out);
}

static struct ks_script_event event_of(const struct ks_event *ev, const struct ks_thread *thread)
{
	return (struct ks_script_event){
		.time_ns = ev->time_ns,
		.misc = ev->misc,
		.pid = ev->pid,
		.tid = ev->tid,
		.cpu = ev->cpu,
		.vcpu = thread->vcpu,
		.guest_pid = -1,
		.comm = thread->comm,
		.vm = thread->process->vm,
	};
}

static bool takes(const struct ks_script *script, const struct ks_thread *thread, int32_t guest_pid,
		  const char *guest_comm)
{
	return ks_filter_takes_thread(script->filter, script->session->machines, thread) &&
	       ks_filter_takes_guest_task(script->filter, guest_pid, guest_comm) &&
	       ks_filter_takes_comm(script->filter, thread->comm, guest_comm);
}

static void add_sample(struct ks_script *script, const struct ks_event *ev, struct ks_buf *out)
{
	const struct ks_script_options *options = script->options;
	const struct ks_script_style *style = style_of(script, ev->attr);
	struct ks_machines *machines = script->session->machines;
	struct ks_origin origin;

	ks_origin_of_sample(machines, ev, &origin);

	struct ks_script_event event = event_of(ev, origin.thread);
	size_t room =
		style->stacked ? KS_MIN(options->max_stack - 1, KS_MAX_STACK_DEPTH - 1) + 1 : 1;

	event.in_guest = ks_mode_is_guest(origin.frame.mode);
	/* As in perf, an empty list of fields leaves a class of events out. */
	if (!style->fields || !(event.in_guest ? options->guest : options->host) ||
	    !takes(script, origin.thread, origin.guest_pid, origin.guest_comm))
		return;
	if (event.in_guest)
		event.vm = origin.machine;
	if (ev->attr->from_guest)
		event.comm = origin.guest_comm;
	event.guest_comm = origin.guest_comm;
	event.guest_pid = origin.guest_pid;
	event.period = ev->sample.period;
	event.addr = ev->sample.addr;
	event.raw = ev->sample.raw;
	event.frames = script->frames;
	event.depth = ks_sample_stack(machines, &origin, ev, script->frames, room, NULL);
	show_or_hold(script, style, &event, out);
}

static bool wants_record(const struct ks_script_options *options, uint32_t type)
{
	switch (type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return options->show_mmaps;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return options->show_tasks;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		return options->show_switches;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		return options->show_lost;
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_BPF_EVENT:
		return options->show_bpf;
	default:
		return false;
	}
}

/* A synthesized record names its task only in its body, so copy the ids from there. */
static struct ks_event with_its_task(const struct ks_event *ev)
{
	struct ks_event copy = *ev;

	if (ev->pid > 0)
		return copy;
	if (ev->type == PERF_RECORD_COMM || ev->type == PERF_RECORD_FORK) {
		copy.pid = ev->task.pid;
		copy.tid = ev->task.tid;
	} else if ((ev->type == PERF_RECORD_MMAP || ev->type == PERF_RECORD_MMAP2) &&
		   ev->mmap.pid > 0) {
		copy.pid = ev->mmap.pid;
		copy.tid = ev->mmap.tid;
	}
	return copy;
}

static void add_record(struct ks_script *script, const struct ks_event *ev, struct ks_buf *out)
{
	struct ks_machines *machines = script->session->machines;
	const struct ks_guest_id *guest = ks_event_guest_id(script->session->header, ev);
	struct ks_event placed = with_its_task(ev);
	const struct ks_thread *thread =
		guest ? ks_machines_vcpu_thread(machines, guest)
		      : ks_machine_thread(machines, machines->host, placed.pid, placed.tid);
	struct ks_script_event event = event_of(&placed, thread);
	KS_SCOPED(ks_buf) description = { 0 };

	if (!takes(script, thread, -1, NULL))
		return;
	event.in_guest = guest && event.vm;
	ks_record_describe(&description, ev);
	event.description = ks_buf_text(&description);
	show_or_hold(script, style_of(script, ev->attr), &event, out);
}

void ks_script_add(struct ks_script *script, const struct ks_event *ev, struct ks_buf *out)
{
	if (!ev->attr || !ks_filter_takes_time(script->filter, ev->time_ns) ||
	    !ks_filter_takes_cpu(script->filter, ev->cpu))
		return;
	if (ev->type == PERF_RECORD_SAMPLE)
		add_sample(script, ev, out);
	else if (wants_record(script->options, ev->type))
		add_record(script, ev, out);
}

bool ks_script_drain(struct ks_script *script, struct ks_buf *out)
{
	if (script->oldest) {
		show_oldest(script, out);
		return true;
	}

	bool has_trace = ks_recording_has_aux_trace(script->session->recording);

	if (has_trace)
		ks_warn(script->session->notes, KS_AUX_IS_NOT_DECODED);
	if (!script->shown &&
	    ks_recording_stats(script->session->recording)->records[PERF_RECORD_SAMPLE])
		ks_filter_note_no_match(script->filter, script->session->machines);
	else if (!script->shown && !has_trace)
		ks_warn(script->session->notes, "the recording holds no samples");
	return false;
}
