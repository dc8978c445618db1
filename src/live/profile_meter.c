#include "live/profile_meter.h"

#include "capture/host/diagnosis.h"
#include "live/live.h"

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	const struct ks_profile_meter_options *options = meter->options;

	KS_TRY(ks_meter_open_recorder(meter, &options->plan, err));

	struct ks_session *session = ks_stream_session(ks_recorder_stream(meter->recorder));
	bool keeps_totals =
		meter->live->wants_totals || ks_recorder_target(meter->recorder)->pids.len;

	meter->state =
		ks_live_profile_new(session, meter->live->filter, &options->report, keeps_totals);
	ks_session_observe(session, ks_live_profile_observer(meter->state));
	return ks_recorder_start(meter->recorder, err);
}

static void fini(struct ks_meter *meter)
{
	ks_live_profile_free(meter->state);
}

static int read_interval(struct ks_meter *meter, bool last, struct ks_error *err)
{
	if (last)
		KS_TRY(ks_recorder_finish(meter->recorder, err));
	ks_live_profile_end_interval(meter->state);
	return 0;
}

static bool target_has_ended(const struct ks_meter *meter)
{
	return ks_recorder_target_is_gone(meter->recorder);
}

/* The caller frees the text. */
static char *why_empty(const struct ks_meter *meter)
{
	const struct ks_recorder *recorder = meter->recorder;
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(&meter->live->vms);

	if (ks_recorder_options(recorder)->host)
		return ks_strdup(
			"no sample was taken: what is watched did not run, or is filtered out");
	if (ks_recorder_vm_activity(recorder).any_vm)
		return ks_recorder_explain_silence(recorder)
			       ?: ks_strdup("no guest was sampled: they were idle, or are filtered "
					    "out");
	if (why_unseen && ks_host_has_kvm())
		return ks_format("no VM was seen to run: %s", why_unseen);
	return ks_target_explain_no_vm(ks_recorder_target(recorder))
		       ?: ks_strdup("no VM is running here; start one, or add --host to watch the "
				    "host");
}

static struct ks_result *result(void *context, const struct ks_scope *scope)
{
	const struct ks_meter *meter = context;
	struct ks_live_profile *profile = meter->state;

	if (meter->shows_totals)
		ks_live_profile_show_totals(profile);

	struct ks_result *out = ks_live_profile_result(profile, *scope);

	/* A note would outlast the interval, so the reason goes into this result alone. */
	if (ks_live_profile_is_empty(profile)) {
		KS_AUTO_FREE char *why = why_empty(meter);

		ks_section_footer(out->sections.items[out->sections.len - 1], "%s", why);
		KS_VEC_PUSH(&out->warnings, ks_result_text(out, why));
	}
	return out;
}

const struct ks_meter_ops ks_profile_meter = {
	.first_level = KS_LEVEL_ROWS,
	.has_processes = true,
	.open_events = open_events,
	.fini = fini,
	.read = read_interval,
	.target_has_ended = target_has_ended,
	.result = result,
};
