#include "live/flight_recorder.h"

#include "base/clock.h"
#include "capture/stream/window.h"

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

	struct ks_trigger trigger; /* its @text is NULL while there is none */
	uint64_t triggered_ns, due_ns, pause_end_ns;
	uint64_t sealed_rounds, sealed_ns; /* the latter in the samples' clock */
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
	free(flight->trigger.text);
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

static int cut(struct ks_flight *flight, uint64_t now_ns, struct ks_error *err)
{
	KS_SCOPED(ks_buf) build_ids = { 0 };

	/* Counters start anew in the preamble, which a dump from further back leaves out. */
	KS_TRY(take_checkpoint(flight, err));

	uint64_t began_cpu_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);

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
	uint64_t anchor_ns = flight->trigger.text ? flight->triggered_ns : now_ns;
	uint64_t since_ns = options->keep_ns ? anchor_ns - KS_MIN(anchor_ns, options->keep_ns) : 0;

	if (flight->trigger.text && now_ns >= flight->triggered_ns + options->after_ns) {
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

static void arm(struct ks_flight *flight, struct ks_trigger trigger, uint64_t not_before_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t due_ns = KS_MAX(now_ns + flight->options.after_ns, not_before_ns);

	if (flight->trigger.text) {
		flight->due_ns = KS_MIN(flight->due_ns, due_ns);
		free(trigger.text);
		return;
	}
	flight->trigger = trigger;
	flight->triggered_ns = now_ns;
	flight->due_ns = due_ns;
}

void ks_flight_watch(struct ks_flight *flight)
{
	struct ks_trigger trigger;

	if (flight->triggers &&
	    ks_vcpu_triggers_poll(flight->triggers, flight->sealed_ns, &trigger))
		arm(flight, trigger, flight->pause_end_ns);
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

void ks_flight_request(struct ks_flight *flight, const char *kind, const char *text)
{
	arm(flight, (struct ks_trigger){ .kind = kind, .text = ks_strdup(text) }, 0);
}

const struct ks_trigger *ks_flight_trigger(const struct ks_flight *flight)
{
	return flight->trigger.text ? &flight->trigger : NULL;
}

bool ks_flight_is_due(const struct ks_flight *flight)
{
	return flight->trigger.text && ks_clock_ns(CLOCK_MONOTONIC) >= flight->due_ns;
}

int ks_flight_seal(struct ks_flight *flight, bool has_finished, struct ks_error *err)
{
	if (!has_finished)
		KS_TRY(take_checkpoint(flight, err));
	flight->sealed_rounds = ks_window_rounds(flight->window);
	flight->sealed_ns = ks_recorder_time_ns(flight->recorder);
	for (int round = 0; !has_finished && round < 2; round++)
		KS_TRY(ks_recorder_collect(flight->recorder, err));
	return 0;
}

int ks_flight_dump(struct ks_flight *flight, struct ks_sink sink, uint64_t *bytes,
		   struct ks_error *err)
{
	KS_SCOPED(ks_buf) build_ids = { 0 };

	list_build_ids(flight, &build_ids);

	int ret = ks_window_write(flight->window, flight->sealed_rounds, &build_ids, &sink, err);

	*bytes = sink.size(sink.context);
	sink.free(sink.context);
	return ret;
}

void ks_flight_resume(struct ks_flight *flight)
{
	free(KS_TAKE(flight->trigger.text));
	flight->pause_end_ns = ks_clock_ns(CLOCK_MONOTONIC) + flight->options.pause_ns;
}
