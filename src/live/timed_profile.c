#include "live/timed_profile.h"

#include "analysis/profile/named_stacks.h"
#include "base/clock.h"

struct stack_meter {
	struct ks_profile *profile;
};

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	struct stack_meter *stacks = meter->state;

	KS_TRY(ks_meter_open_recorder(meter, meter->options, err));

	struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));

	stacks->profile = ks_profile_new(session, meter->live->filter, KS_STACKS_DETAILS);
	ks_session_observe(session, ks_profile_observer(stacks->profile));
	return ks_recorder_start(meter->recorder, err);
}

static void fini(struct ks_meter *meter)
{
	ks_profile_free(((struct stack_meter *)meter->state)->profile);
}

static const struct ks_meter_ops stack_meter = {
	.state_size = sizeof(struct stack_meter),
	.open_events = open_events,
	.fini = fini,
};

int ks_timed_profile(struct ks_live *live, const struct ks_record_plan *plan, uint64_t duration_ns,
		     struct ks_stacks **out, uint64_t *lost_events, struct ks_error *err)
{
	struct ks_meter *meter;

	KS_TRY(ks_live_add(live, &stack_meter, plan, &meter, err));

	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC), date_ns = ks_clock_ns(CLOCK_REALTIME);

	while (ks_clock_ns(CLOCK_MONOTONIC) < start_ns + duration_ns) {
		KS_TRY(ks_live_work(live, err));
		ks_live_wait(live, start_ns + duration_ns);
	}
	duration_ns = ks_clock_ns(CLOCK_MONOTONIC) - start_ns;
	KS_TRY(ks_recorder_finish(meter->recorder, err));

	struct ks_profile *profile = ((struct stack_meter *)meter->state)->profile;
	const struct ks_session *session = ks_profile_session(profile);

	*out = ks_named_stacks(profile, ks_sampling_event(session->header), plan->options.host,
			       plan->options.guest);
	(*out)->start_ns = date_ns;
	(*out)->duration_ns = duration_ns;
	*lost_events = ks_recording_stats(session->recording)->lost_events;
	return 0;
}
