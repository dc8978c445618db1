#include "live/timed_profile.h"

#include <poll.h>

#include "analysis/profile/named_stacks.h"
#include "base/clock.h"
#include "cli/recording.h"

struct taking {
	const struct ks_filter *filter;
	struct ks_recorder *recorder;
	struct ks_profile *profile;
};

static void taking_fini(struct taking *taking)
{
	ks_profile_free(taking->profile);
	ks_recorder_free(taking->recorder);
}

static int observe(struct ks_recorder *recorder, const void *context,
		   struct ks_error *err KS_UNUSED)
{
	struct taking *taking = *(struct taking *const *)context;
	struct ks_stream *stream = ks_recorder_stream(recorder);

	taking->profile =
		ks_profile_new(ks_stream_session(stream), taking->filter, KS_STACKS_DETAILS);
	ks_stream_observe(stream, ks_profile_observer(taking->profile));
	return 0;
}

static int collect_until(struct ks_recorder *recorder, uint64_t end_ns, struct ks_error *err)
{
	struct pollfd wait = { .fd = ks_recorder_fd(recorder), .events = POLLIN };

	for (uint64_t now_ns; (now_ns = ks_clock_ns(CLOCK_MONOTONIC)) < end_ns;) {
		uint64_t left_ms = (end_ns - now_ns + KS_NS_PER_MS - 1) / KS_NS_PER_MS;

		KS_TRY(ks_recorder_collect(recorder, err));
		poll(&wait, 1, (int)KS_MIN(left_ms, KS_ROUND_MS));
	}
	return 0;
}

int ks_cli_timed_profile(struct ks_cli *cli, const struct ks_record_args *args,
			 const struct ks_filter *filter, uint64_t duration_ns,
			 struct ks_stacks **out, uint64_t *lost_events, struct ks_error *err)
{
	KS_SCOPED(taking) taking = { .filter = filter };
	struct taking *context = &taking;
	const struct ks_record_plan plan = { .prepare = observe,
					     .context = &context,
					     .call_chains = true };

	KS_TRY(ks_cli_start_recorder(cli, args, &plan, &(struct ks_workload){ 0 }, &taking.recorder,
				     err));

	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC), date_ns = ks_clock_ns(CLOCK_REALTIME);

	KS_TRY(collect_until(taking.recorder, start_ns + duration_ns, err));
	duration_ns = ks_clock_ns(CLOCK_MONOTONIC) - start_ns;
	KS_TRY(ks_recorder_finish(taking.recorder, err));

	const struct ks_session *session = ks_profile_session(taking.profile);

	*out = ks_named_stacks(taking.profile, ks_sampling_event(session->header),
			       ks_wants_host(&args->guest), ks_wants_guest(&args->guest));
	(*out)->start_ns = date_ns;
	(*out)->duration_ns = duration_ns;
	*lost_events = ks_recording_stats(session->recording)->lost_events;
	return 0;
}
