#include "analysis/report/live_profile.h"

#include <inttypes.h>

/* Each limit amounts to some 50 MiB. Totals that exceed one give way to coarser totals. */
#define MAX_TOTAL_ENTRIES 250000
#define MAX_ENDED_SYMBOLS 1000000
#define MAX_ENDED_VMS 16384

enum detail_level { AS_ASKED, BY_VM, BY_MODE, DETAIL_LEVELS };

struct ks_live_profile {
	struct ks_session *session;
	struct ks_report_options options;
	struct ks_profile *filling, *finished;
	struct ks_profile *totals[DETAIL_LEVELS]; /* NULL once outgrown */
	const struct ks_profile *shown;
	uint64_t lost_so_far, lost_shown;
	struct ks_filter coarse_filter;
};

struct ks_live_profile *ks_live_profile_new(struct ks_session *session,
					    const struct ks_filter *filter,
					    const struct ks_report_options *options,
					    bool with_totals)
{
	struct ks_live_profile *live = KS_NEW(struct ks_live_profile);
	unsigned int details = ks_report_details(options, session);

	live->session = session;
	live->options = *options;
	live->filling = ks_profile_new(session, filter, ks_details_for_scopes(details));
	live->finished = ks_profile_new(session, filter, ks_details_for_scopes(details));
	live->coarse_filter = *filter;
	live->coarse_filter.dsos = live->coarse_filter.symbols = (struct ks_strings){ 0 };
	if (with_totals) {
		live->totals[AS_ASKED] = ks_profile_new(session, filter, details);
		live->totals[BY_VM] =
			ks_profile_new(session, &live->coarse_filter, KS_POOL_OUTSIDE_VMS);
	}
	live->totals[BY_MODE] = ks_profile_new(session, &live->coarse_filter, KS_POOL_PROCESSES);
	live->shown = live->finished;
	return live;
}

void ks_live_profile_free(struct ks_live_profile *live)
{
	if (!live)
		return;
	ks_profile_free(live->filling);
	ks_profile_free(live->finished);
	for (enum detail_level level = 0; level < DETAIL_LEVELS; level++)
		ks_profile_free(live->totals[level]);
	free(live);
}

static bool is_on_shown_side(const struct ks_report_options *options, const struct ks_event *sample)
{
	unsigned int cpumode = ks_event_cpumode(sample);

	return cpumode == PERF_RECORD_MISC_GUEST_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_USER
		       ? options->guest
		       : options->host;
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_live_profile *live = context;

	if (ev->type == PERF_RECORD_SAMPLE && !is_on_shown_side(&live->options, ev))
		return;
	ks_profile_add(live->filling, ev);
	for (enum detail_level level = 0; level < DETAIL_LEVELS; level++)
		if (live->totals[level])
			ks_profile_add(live->totals[level], ev);
	if (live->totals[AS_ASKED] &&
	    ks_profile_entries(live->totals[AS_ASKED])->len > MAX_TOTAL_ENTRIES)
		ks_profile_free(KS_TAKE(live->totals[AS_ASKED]));
}

/* Only the totals keep ended VMs alive, so drop the detailed totals once those are too many. */
static void limit_ended_vms(struct ks_live_profile *live)
{
	size_t vms = 0, symbols = 0;

	KS_VEC_FOR_EACH(vm, &live->session->machines->all) {
		const struct ks_kernel *kernel = &(*vm)->kernel;

		if ((*vm)->sweeps_since_end < 2)
			continue;
		vms++;
		symbols += kernel->dso->recorded.symbols.len +
			   (kernel->own_symbols ? kernel->own_symbols->table.symbols.len : 0);
	}
	if (vms > MAX_ENDED_VMS || symbols > MAX_ENDED_SYMBOLS)
		ks_profile_free(KS_TAKE(live->totals[AS_ASKED]));
	if (vms > MAX_ENDED_VMS)
		ks_profile_free(KS_TAKE(live->totals[BY_VM]));
}

static void on_sweep(void *context, struct ks_sweep *sweep)
{
	struct ks_live_profile *live = context;

	limit_ended_vms(live);
	ks_profile_keep(live->filling, sweep);
	ks_profile_keep(live->finished, sweep);
	for (enum detail_level level = 0; level < DETAIL_LEVELS; level++)
		if (live->totals[level])
			ks_profile_keep(live->totals[level], sweep);
}

struct ks_observer ks_live_profile_observer(struct ks_live_profile *live)
{
	return (struct ks_observer){ on_event, on_sweep, .context = live };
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
	enum detail_level level = AS_ASKED;

	while (!live->totals[level])
		level++;
	live->shown = live->totals[level];
	live->lost_shown = live->lost_so_far;
	if (level == AS_ASKED)
		return;
	ks_warn(live->session->notes,
		"samples fell in too many %s to keep, so the totals are of all code, by %s; use "
		"`kvmscope record` for a long profile",
		level == BY_VM ? "places" : "VMs", level == BY_VM ? "VM and mode" : "mode");
	live->options.sort = level == BY_VM ? "vm,mode" : "mode";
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
