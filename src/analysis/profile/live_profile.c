#include "analysis/profile/live_profile.h"

#include <inttypes.h>

/* Some 50 MiB with stacks. Totals that outgrow it make way for those by VM and mode. */
#define MAX_TOTAL_ENTRIES 250000

struct ks_live_profile {
	struct ks_session *session;
	struct ks_report_options options;
	struct ks_profile *filling, *finished;
	struct ks_profile *totals, *coarse_totals; /* the first is NULL once it has outgrown */
	const struct ks_profile *shown;
	uint64_t lost_so_far, lost_shown;
	struct ks_filter coarse_filter;
};

struct ks_live_profile *ks_live_profile_new(struct ks_session *session,
					    const struct ks_filter *filter,
					    const struct ks_report_options *options)
{
	struct ks_live_profile *live = KS_NEW(struct ks_live_profile);
	unsigned int details = ks_report_details(options, session);

	live->session = session;
	live->options = *options;
	live->filling = ks_profile_new(session, filter, ks_details_for_scopes(details));
	live->finished = ks_profile_new(session, filter, ks_details_for_scopes(details));
	live->totals = ks_profile_new(session, filter, details);
	live->coarse_filter = *filter;
	live->coarse_filter.dsos = live->coarse_filter.symbols = (struct ks_strings){ 0 };
	live->coarse_totals = ks_profile_new(session, &live->coarse_filter, 0);
	live->shown = live->finished;
	return live;
}

void ks_live_profile_free(struct ks_live_profile *live)
{
	if (!live)
		return;
	ks_profile_free(live->filling);
	ks_profile_free(live->finished);
	ks_profile_free(live->totals);
	ks_profile_free(live->coarse_totals);
	free(live);
}

static bool is_on_shown_side(const struct ks_report_options *options, const struct ks_event *sample)
{
	unsigned int cpumode = ks_event_cpumode(sample);

	return cpumode == PERF_RECORD_MISC_GUEST_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_USER
		       ? options->guest
		       : options->host;
}

void ks_live_profile_add(struct ks_live_profile *live, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_SAMPLE && !is_on_shown_side(&live->options, ev))
		return;
	ks_profile_add(live->filling, ev);
	ks_profile_add(live->coarse_totals, ev);
	if (!live->totals)
		return;
	ks_profile_add(live->totals, ev);
	if (ks_profile_entries(live->totals)->len > MAX_TOTAL_ENTRIES)
		ks_profile_free(KS_TAKE(live->totals));
}

void ks_live_profile_end_interval(struct ks_live_profile *live)
{
	struct ks_profile *spent = live->finished;
	uint64_t lost = ks_recording_stats(live->session->recording)->lost_events;

	live->shown = live->finished = live->filling;
	live->filling = spent;
	ks_profile_reset(spent);
	live->lost_shown = lost - live->lost_so_far;
	live->lost_so_far = lost;
}

void ks_live_profile_show_totals(struct ks_live_profile *live)
{
	live->lost_shown = live->lost_so_far;
	live->shown = live->totals ?: live->coarse_totals;
	if (live->totals)
		return;
	ks_warn(live->session->notes,
		"samples fell in too many places to keep, so the totals are of all code, by VM and "
		"mode; use `kvmscope record` for a long profile");
	live->options.sort = "vm,mode";
	live->options.fields = NULL;
	live->options.no_children = live->options.graph.off = true;
}

bool ks_live_profile_is_empty(const struct ks_live_profile *live)
{
	return !ks_profile_entries(live->shown)->len;
}

struct ks_result *ks_live_profile_result(const struct ks_live_profile *live, struct ks_scope scope)
{
	struct ks_result *result = ks_report_result(live->shown, &live->options, scope);
	struct ks_section *top = ks_result_top(result);

	ks_section_fact(top, "lost_events", NULL, KS_COUNT, ks_number(live->lost_shown));
	if (live->lost_shown)
		ks_section_heading(top,
				   "%" PRIu64 " events were lost; use a larger -m or a lower -F",
				   live->lost_shown);
	return result;
}
