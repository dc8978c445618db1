#include "live/profiler.h"

#include "analysis/profile/named_stacks.h"
#include "base/clock.h"
#include "capture/record/late_cpus.h"
#include "capture/record/pause.h"

struct ks_profiler {
	struct ks_recorder *recorder;
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_profile *profile; /* NULL between profiles */
	bool is_paused;
	uint64_t start_ns, date_ns;
};

static void on_event(void *context, const struct ks_event *ev)
{
	const struct ks_profiler *profiler = context;

	if (profiler->profile)
		ks_profile_add(profiler->profile, ev);
}

static void on_sweep(void *context, struct ks_sweep *sweep)
{
	const struct ks_profiler *profiler = context;

	if (profiler->profile)
		ks_profile_keep(profiler->profile, sweep);
}

struct ks_profiler *ks_profiler_new(struct ks_recorder *recorder, const struct ks_filter *filter)
{
	struct ks_profiler *profiler = KS_NEW(struct ks_profiler);

	*profiler = (struct ks_profiler){ recorder, ks_stream_session(ks_recorder_stream(recorder)),
					  .filter = filter };
	ks_session_observe(profiler->session,
			   (struct ks_observer){ on_event, on_sweep, .context = profiler });
	return profiler;
}

void ks_profiler_free(struct ks_profiler *profiler)
{
	if (profiler)
		ks_profile_free(profiler->profile);
	free(profiler);
}

static void set_paused(struct ks_profiler *profiler, bool is_paused)
{
	ks_recorder_set_paused(profiler->recorder, is_paused);
	profiler->is_paused = is_paused;
}

void ks_profiler_work(struct ks_profiler *profiler)
{
	const struct ks_late_cpus *late = ks_recorder_late_cpus(profiler->recorder);
	struct ks_late_cpu any;

	if (!profiler->profile && (!profiler->is_paused || ks_late_cpus_get(late, 0, &any)))
		set_paused(profiler, true);
}

/* One round empties the rings, and two more release its events to the observers. */
static int flush(const struct ks_profiler *profiler, struct ks_error *err)
{
	for (int round = 0; round < 3; round++)
		KS_TRY(ks_recorder_collect(profiler->recorder, err));
	return 0;
}

int ks_profiler_cancel(struct ks_profiler *profiler, struct ks_error *err)
{
	ks_profile_free(KS_TAKE(profiler->profile));
	set_paused(profiler, true);
	return flush(profiler, err);
}

int ks_profiler_begin(struct ks_profiler *profiler, struct ks_error *err)
{
	KS_TRY(ks_profiler_cancel(profiler, err));
	profiler->profile = ks_profile_new(profiler->session, profiler->filter, KS_STACKS_DETAILS);
	profiler->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	profiler->date_ns = ks_clock_ns(CLOCK_REALTIME);
	set_paused(profiler, false);
	return 0;
}

int ks_profiler_end(struct ks_profiler *profiler, bool is_last, struct ks_stacks **out,
		    struct ks_error *err)
{
	const struct ks_record_options *options = ks_recorder_options(profiler->recorder);

	set_paused(profiler, true);

	uint64_t duration_ns = ks_clock_ns(CLOCK_MONOTONIC) - profiler->start_ns;

	KS_TRY(is_last ? ks_recorder_finish(profiler->recorder, err) : flush(profiler, err));

	KS_AUTO(ks_profile) profile = KS_TAKE(profiler->profile);

	*out = ks_named_stacks(profile, ks_sampling_event(profiler->session->header), options->host,
			       options->guest, NULL);
	(*out)->start_ns = profiler->date_ns;
	(*out)->duration_ns = duration_ns;
	return 0;
}
