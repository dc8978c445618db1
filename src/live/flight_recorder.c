#include "live/flight_recorder.h"

#include "analysis/records/triggers.h"
#include "base/clock.h"
#include "capture/annotate/clock_marker.h"
#include "capture/stream/window.h"
#include "live/trigger_log.h"

#define MIN_SEGMENT_NS KS_NS_PER_S
/* A preamble's cost grows with the host's tasks. Longer segments hold it to 2% of a CPU. */
#define SEGMENT_PER_COST 50
/* A full window is at least this many segments, so dropping one leaves most of it. */
#define SEGMENTS_WHEN_FULL 4

/* Only a checkpoint tells a vCPU that was paused in its sleep from one that is still idle. */
#define CHECKPOINT_NS (2 * KS_NS_PER_S)

/* Times are monotonic, unless they are said to be in the samples' clock. */
struct ks_flight {
	struct ks_recorder *recorder;
	struct ks_flight_options options;
	struct ks_window *window;	   /* owned by the recorder */
	struct ks_vcpu_triggers *triggers; /* NULL without limits */
	uint64_t next_cut_ns, next_checkpoint_ns;

	struct ks_trigger_log log;
	bool is_armed;
	const char *request; /* what it is armed for, unless an entry of the log has fired */
	uint64_t triggered_ns, due_ns, pause_end_ns;
	uint64_t sealed_rounds;
	/* In the samples' clock: the end of the dump, and of what is known of its stalls. */
	uint64_t sealed_ns, watched_ns;
};

static uint64_t segment_ns(const struct ks_flight *flight, uint64_t cost_ns)
{
	uint64_t keep_ns = KS_MAX(flight->options.keep_ns, 2 * MIN_SEGMENT_NS);

	if (!flight->options.keep_ns)
		return UINT64_MAX / 2;
	return KS_MIN(KS_MAX(keep_ns / 2, SEGMENT_PER_COST * cost_ns), keep_ns);
}

int ks_flight_new(struct ks_recorder *recorder, struct ks_flight_options options,
		  struct ks_flight **out, struct ks_error *err)
{
	KS_AUTO(ks_flight) flight = KS_NEW(struct ks_flight);
	struct ks_stream *stream = ks_recorder_stream(recorder);

	flight->recorder = recorder;
	flight->options = options;
	flight->next_cut_ns = ks_clock_ns(CLOCK_MONOTONIC) + segment_ns(flight, 0);
	if (ks_trigger_limits_are_set(options.limits))
		KS_TRY(ks_vcpu_triggers_new(ks_stream_session(stream), options.limits,
					    &flight->triggers, err));
	KS_TRY(ks_recorder_set_sink(recorder, ks_window_sink(&flight->window), err));
	*out = KS_TAKE(flight);
	return 0;
}

void ks_flight_free(struct ks_flight *flight)
{
	if (!flight)
		return;
	ks_vcpu_triggers_free(flight->triggers);
	ks_trigger_log_fini(&flight->log);
	free(flight);
}

static void list_build_ids(const struct ks_flight *flight, struct ks_buf *out)
{
	ks_symbol_log_build_ids(ks_stream_symbol_log(ks_recorder_stream(flight->recorder)), out);
}

static int take_checkpoint(struct ks_flight *flight, struct ks_error *err)
{
	flight->next_checkpoint_ns = ks_clock_ns(CLOCK_MONOTONIC) + CHECKPOINT_NS;
	ks_recorder_checkpoint(flight->recorder);
	return ks_recorder_collect(flight->recorder, err);
}

static void forget_old_triggers(struct ks_flight *flight)
{
	if (flight->log.entries.len)
		ks_trigger_log_forget(&flight->log, ks_window_first_sample_ns(flight->window));
}

static int cut(struct ks_flight *flight, uint64_t now_ns, struct ks_error *err)
{
	KS_SCOPED(ks_buf) build_ids = { 0 };

	/* Counters start anew in the preamble, which a dump from further back leaves out. */
	KS_TRY(take_checkpoint(flight, err));

	uint64_t began_cpu_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);

	forget_old_triggers(flight);
	list_build_ids(flight, &build_ids);
	ks_window_cut(flight->window, &build_ids, now_ns);
	KS_TRY(ks_recorder_describe_again(flight->recorder, err));
	flight->next_cut_ns =
		now_ns + segment_ns(flight, ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_cpu_ns);
	return 0;
}

/* A trigger that waits keeps the time before it. If memory runs out, it waits no longer. */
static void trim(struct ks_flight *flight, uint64_t now_ns)
{
	const struct ks_flight_options *options = &flight->options;
	uint64_t anchor_ns = flight->is_armed ? flight->triggered_ns : now_ns;
	uint64_t since_ns = options->keep_ns ? anchor_ns - KS_MIN(anchor_ns, options->keep_ns) : 0;

	if (flight->is_armed && now_ns >= flight->triggered_ns + options->after_ns) {
		ks_window_trim(flight->window, since_ns, UINT64_MAX);
		if (ks_stream_size(ks_recorder_stream(flight->recorder)) > options->max_bytes)
			flight->due_ns = now_ns;
		return;
	}
	if (ks_window_trim(flight->window, since_ns, options->max_bytes) && options->keep_ns)
		ks_warn(ks_recorder_notes(flight->recorder),
			"events come so fast that a dump holds less time than --keep asks for; "
			"raise --keep-size");
}

static void arm(struct ks_flight *flight, uint64_t not_before_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t due_ns = KS_MAX(now_ns + flight->options.after_ns, not_before_ns);

	if (flight->is_armed) {
		flight->due_ns = KS_MIN(flight->due_ns, due_ns);
		return;
	}
	flight->is_armed = true;
	flight->triggered_ns = now_ns;
	flight->due_ns = due_ns;
}

static void take_trigger(void *context, const struct ks_trigger *trigger, bool may_fire)
{
	struct ks_flight *flight = context;
	struct ks_trigger entry = *trigger;

	entry.has_fired = may_fire && !flight->is_armed;
	ks_trigger_log_add(&flight->log, &entry);
	if (may_fire)
		arm(flight, trigger->kind == KS_TRIGGER_SIGNAL ? 0 : flight->pause_end_ns);
}

void ks_flight_watch(struct ks_flight *flight)
{
	if (flight->triggers)
		ks_vcpu_triggers_poll(flight->triggers, flight->sealed_ns, take_trigger, flight);
}

int ks_flight_work(struct ks_flight *flight, struct ks_error *err)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	ks_flight_watch(flight);
	if (now_ns >= flight->next_cut_ns || ks_window_segment_bytes(flight->window) >=
						     flight->options.max_bytes / SEGMENTS_WHEN_FULL)
		KS_TRY(cut(flight, now_ns, err));
	else if (flight->options.limits.stall_ns && now_ns >= flight->next_checkpoint_ns)
		KS_TRY(take_checkpoint(flight, err));
	trim(flight, now_ns);
	return 0;
}

void ks_flight_request(struct ks_flight *flight, const char *reason)
{
	if (!flight->is_armed)
		flight->request = reason;
	arm(flight, 0);
}

/* The samples' clock may drift from the time of day, so an older mark would not do. */
static struct ks_clock_pair read_clocks(const struct ks_flight *flight)
{
	struct ks_clock_chunk mark;

	if (ks_clock_mark_take(&ks_recorder_counters(flight->recorder)->list.items->attr->perf,
			       &mark))
		return (struct ks_clock_pair){ mark.time_ns, mark.wall_ns };
	return (struct ks_clock_pair){ .time_ns = ks_recorder_time_ns(flight->recorder) };
}

void ks_flight_signal(struct ks_flight *flight)
{
	uint64_t now_ns = read_clocks(flight).time_ns;

	take_trigger(flight,
		     &(struct ks_trigger){ .kind = KS_TRIGGER_SIGNAL,
					   .vm_pid = -1,
					   .tid = -1,
					   .vcpu = -1,
					   .start_ns = now_ns,
					   .end_ns = now_ns,
					   .vm = "" },
		     true);
}

bool ks_flight_is_armed(const struct ks_flight *flight)
{
	return flight->is_armed;
}

const char *ks_flight_trigger_name(const struct ks_flight *flight)
{
	const struct ks_trigger *fired = ks_trigger_log_fired(&flight->log);

	return fired ? ks_trigger_name(fired) : NULL;
}

char *ks_flight_reason(const struct ks_flight *flight)
{
	const struct ks_trigger *fired = ks_trigger_log_fired(&flight->log);

	if (!fired || fired->kind == KS_TRIGGER_SIGNAL)
		return ks_strdup(fired ? "got SIGUSR2" : flight->request);

	struct ks_trigger trigger = ks_trigger_cut(fired, flight->watched_ns);

	return ks_trigger_text(&trigger, trigger.vm, read_clocks(flight));
}

bool ks_flight_is_due(const struct ks_flight *flight)
{
	return flight->is_armed && ks_clock_ns(CLOCK_MONOTONIC) >= flight->due_ns;
}

int ks_flight_seal(struct ks_flight *flight, bool has_finished, struct ks_error *err)
{
	if (!has_finished)
		KS_TRY(take_checkpoint(flight, err));
	flight->sealed_rounds = ks_window_rounds(flight->window);
	flight->sealed_ns = ks_recorder_time_ns(flight->recorder);
	for (int round = 0; !has_finished && round < 2; round++)
		KS_TRY(ks_recorder_collect(flight->recorder, err));
	if (flight->triggers) {
		uint64_t known_ns = ks_vcpu_triggers_peek(flight->triggers, take_trigger, flight);

		flight->watched_ns = KS_MIN(known_ns, flight->sealed_ns);
	}
	forget_old_triggers(flight);
	return 0;
}

int ks_flight_dump(struct ks_flight *flight, struct ks_sink sink, uint64_t *bytes,
		   struct ks_error *err)
{
	KS_SCOPED(ks_buf) build_ids = { 0 };
	KS_SCOPED(ks_buf) triggers = { 0 };

	list_build_ids(flight, &build_ids);
	ks_trigger_log_encode(&flight->log, flight->watched_ns,
			      ks_stream_chunk_id(ks_recorder_stream(flight->recorder)), &triggers);

	int ret = ks_window_write(flight->window, &triggers, flight->sealed_rounds, &build_ids,
				  &sink, err);

	*bytes = sink.size(sink.context);
	sink.free(sink.context);
	return ret;
}

void ks_flight_resume(struct ks_flight *flight)
{
	struct ks_trigger *fired = ks_trigger_log_fired(&flight->log);

	if (fired)
		fired->has_fired = false;
	flight->is_armed = false;
	flight->pause_end_ns = ks_clock_ns(CLOCK_MONOTONIC) + flight->options.pause_ns;
}
