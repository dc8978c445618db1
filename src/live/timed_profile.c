#include "live/timed_profile.h"

#include "analysis/profile/named_stacks.h"
#include "base/clock.h"

int ks_timed_profile(struct ks_live *live, const struct ks_record_plan *plan, uint64_t duration_ns,
		     struct ks_stacks **out, uint64_t *lost_events, struct ks_error *err)
{
	struct ks_meter *meter;

	KS_TRY(ks_live_add(live, &ks_recorder_meter, plan, &meter, err));

	struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));
	KS_AUTO(ks_profile) profile = ks_profile_new(session, live->filter, KS_STACKS_DETAILS);

	ks_session_observe(session, ks_profile_observer(profile));
	KS_TRY(ks_recorder_start(meter->recorder, err));

	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC), date_ns = ks_clock_ns(CLOCK_REALTIME);

	while (ks_clock_ns(CLOCK_MONOTONIC) < start_ns + duration_ns) {
		KS_TRY(ks_live_work(live, err));
		ks_live_wait(live, start_ns + duration_ns);
	}
	duration_ns = ks_clock_ns(CLOCK_MONOTONIC) - start_ns;
	KS_TRY(ks_recorder_finish(meter->recorder, err));
	*out = ks_named_stacks(profile, ks_sampling_event(session->header), plan->options.host,
			       plan->options.guest);
	(*out)->start_ns = date_ns;
	(*out)->duration_ns = duration_ns;
	*lost_events = ks_recording_stats(session->recording)->lost_events;
	return 0;
}
