#include "analysis/overview/overview.h"

#include <ctype.h>

#include "analysis/memory/memory_tracker.h"
#include "analysis/overview/timeline.h"
#include "analysis/vcpu/tenants.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/why/why_report.h"
#include "base/text.h"

#define MAX_DIAGNOSED_VMS 200

/* Those that find the page's VMs come before those that need to know them. */
static const struct ks_follower *const followers[] = { &ks_exits_follower, &ks_vcpu_follower,
						       &ks_io_follower, &ks_fault_follower,
						       &ks_memory_follower };

struct running_follower {
	const struct ks_follower *ops;
	void *state;
	struct ks_breakdown *breakdowns[KS_MAX_BREAKDOWNS]; /* within the state; or NULL */
};

struct ks_overview {
	struct ks_session *session;
	const struct ks_attr *sampling; /* NULL without a profile */
	struct ks_analysis_set analyses;
	struct ks_timeline timeline;
	KS_VEC(struct running_follower) running;
};

/* It sees each event first, so that the axis has begun before an analysis reports a span. */
static void add_to_timeline(void *context, const struct ks_event *sample)
{
	struct ks_overview *overview = context;
	struct ks_timeline *timeline = &overview->timeline;

	if (sample->type != PERF_RECORD_SAMPLE ||
	    !ks_filter_takes_time(timeline->filter, sample->time_ns))
		return;

	unsigned int mode = ks_event_cpumode(sample);
	bool in_guest =
		sample->attr == overview->sampling &&
		(mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER);
	const struct ks_machine *vm =
		in_guest ? ks_timeline_chosen_vm(timeline, sample->pid, sample->tid) : NULL;

	ks_time_axis_reach(&timeline->axis, sample->time_ns);
	if (vm)
		ks_timeline_add(timeline, vm, KS_TALLY_SAMPLES, sample->time_ns, sample->time_ns,
				1);
}

static void keep_vms(void *context, struct ks_sweep *sweep)
{
	const struct ks_overview *overview = context;

	ks_breakdown_keep(&overview->timeline.vms, sweep);
	KS_VEC_FOR_EACH(follower, &overview->running)
		for (size_t i = 0; i < KS_MAX_BREAKDOWNS && follower->breakdowns[i]; i++)
			ks_breakdown_keep(follower->breakdowns[i], sweep);
}

/* The analysis of memory opens without scheduler events too, but then measures nothing. */
static const char *obstacle_of(const struct ks_overview *overview, const struct ks_follower *ops)
{
	return ks_analysis_obstacle(&overview->analyses, ops->analysis == &ks_memory_analysis &&
									 !overview->timeline.tracker
								 ? &ks_vcpu_analysis
								 : ops->analysis);
}

static void start_follower(struct ks_overview *overview, const struct ks_follower *ops)
{
	struct running_follower *follower = KS_VEC_ADD(&overview->running);

	follower->ops = ops;
	follower->state = ks_calloc(1, ops->size);
	ops->init(follower->state, &overview->timeline,
		  ks_analysis_state(&overview->analyses, ops->analysis), follower->breakdowns);
	if (ops->on_event)
		ks_session_observe(
			overview->session,
			(struct ks_observer){ ops->on_event, .context = follower->state });
}

struct ks_overview *ks_overview_new(struct ks_session *session, const struct ks_filter *filter,
				    const struct ks_attr *sampling)
{
	struct ks_overview *overview = KS_NEW(struct ks_overview);

	*overview = (struct ks_overview){ session, .sampling = sampling };
	ks_timeline_init(&overview->timeline, session, filter);
	ks_session_observe(session,
			   (struct ks_observer){ add_to_timeline, keep_vms, .context = overview });
	ks_analysis_set_init(&overview->analyses, session, filter);
	overview->timeline.tracker = ks_analysis_state(&overview->analyses, &ks_vcpu_analysis);
	for (size_t i = 0; i < KS_ARRAY_LEN(followers); i++) {
		const char *obstacle = obstacle_of(overview, followers[i]);

		if (obstacle)
			ks_detail(session->notes, "the page has no %s: %s",
				  followers[i]->analysis->subject, obstacle);
		else
			start_follower(overview, followers[i]);
	}
	return overview;
}

void ks_overview_free(struct ks_overview *overview)
{
	if (!overview)
		return;
	KS_VEC_FOR_EACH(follower, &overview->running) {
		for (size_t i = 0; i < KS_MAX_BREAKDOWNS && follower->breakdowns[i]; i++)
			ks_breakdown_fini(follower->breakdowns[i]);
		if (follower->ops->fini)
			follower->ops->fini(follower->state);
		free(follower->state);
	}
	free(overview->running.items);
	ks_analysis_set_fini(&overview->analyses);
	ks_timeline_fini(&overview->timeline);
	free(overview);
}

struct ks_time_axis *ks_overview_axis(struct ks_overview *overview)
{
	return &overview->timeline.axis;
}

void ks_overview_add_vm(struct ks_overview *overview, const struct ks_machine *vm)
{
	ks_timeline_add(&overview->timeline, vm, KS_TALLY_SAMPLES, 0, 0, 0);
}

static void list_vms(const struct ks_overview *overview, struct ks_section *about)
{
	static const struct ks_column columns[] = { { "name", .type = KS_TEXT },
						    { "pid", .type = KS_ID },
						    { "label", .type = KS_TEXT } };
	struct ks_table *table = ks_section_add_table(about, "vms", columns, KS_ARRAY_LEN(columns));
	struct ks_machines *machines = overview->session->machines;
	KS_SCOPED(ks_vm_labels) labels = { 0 };

	KS_VEC_FOR_EACH(row, &overview->timeline.vms.rows) {
		const struct ks_machine *vm = (*row)->vm;

		if (!vm)
			continue;
		ks_table_add_row(
			table,
			(struct ks_cell[]){ ks_text(ks_machine_name(machines, vm)), ks_id(vm->pid),
					    ks_text(ks_machine_label(&labels, machines, vm)) });
	}
}

static void describe_recording(const struct ks_overview *overview, struct ks_section *top)
{
	const struct ks_header *header = overview->session->header;
	const struct ks_time_axis *axis = &overview->timeline.axis;
	const char *path = ks_recording_name(overview->session->recording);

	ks_section_fact(top, "recording", NULL, KS_TEXT,
			ks_text(*basename(path) ? basename(path) : path));
	ks_section_fact(top, "hostname", NULL, KS_TEXT, ks_text(header->hostname));
	ks_section_fact(top, "os_release", NULL, KS_TEXT, ks_text(header->os_release));
	ks_section_fact(top, "arch", NULL, KS_TEXT, ks_text(header->arch));
	ks_section_fact(top, "start_ns", NULL, KS_NS, ks_number(axis->start_ns));
	ks_section_fact(top, "duration_ns", NULL, KS_NS, ks_number(axis->end_ns - axis->start_ns));
	ks_section_fact(top, "interval_ns", NULL, KS_NS, ks_number(axis->interval_ns));
	list_vms(overview, top);
}

/* The analyses of a trigger's span make no reports, which would have done this. */
static void hide_tenants_in_incidents(const struct ks_overview *overview)
{
	KS_VEC_FOR_EACH(incident, &overview->analyses.incidents) {
		struct ks_vcpu_tracker *tracker =
			incident->analyses.rows.len
				? ks_analysis_state(&incident->analyses, &ks_vcpu_analysis)
				: NULL;

		if (tracker && ks_vcpu_tracker_chooses_vms(tracker))
			ks_hide_other_tenants(overview->session, tracker);
	}
}

static void add_diagnosis(const struct ks_overview *overview, struct ks_page *page)
{
	KS_SCOPED(ks_diagnosis) diagnosis;

	ks_diagnosis_init(&diagnosis, &overview->analyses, &KS_WHOLE_SCOPE(KS_LEVEL_VMS));
	ks_diagnosis_add_findings(&diagnosis, page->about);
	KS_VEC_PUSH(&page->parts,
		    (struct ks_page_part){ "why", ks_why_result(&diagnosis, MAX_DIAGNOSED_VMS) });
	if (diagnosis.cases.len > MAX_DIAGNOSED_VMS)
		ks_warn(overview->session->notes,
			"the page has the causes of only the %d VMs that suffer most, of %zu; --vm "
			"chooses others",
			MAX_DIAGNOSED_VMS, diagnosis.cases.len);
}

void ks_overview_finish(struct ks_overview *overview, struct ks_page *page)
{
	ks_analysis_set_finish(&overview->analyses);
	KS_VEC_FOR_EACH(analysis, &overview->analyses.rows)
		if (analysis->state && analysis->ops->report)
			analysis->ops->report(analysis->state, overview->session, page);
	KS_VEC_FOR_EACH(follower, &overview->running)
		follower->ops->report(follower->state, page);
	for (size_t i = 0; i < KS_ARRAY_LEN(followers); i++)
		if (obstacle_of(overview, followers[i]))
			ks_page_add_gap(page, followers[i]->section, NULL, -1,
					obstacle_of(overview, followers[i]));
	hide_tenants_in_incidents(overview);
	/* The reports have hidden other tenants by now, so no cause names one. */
	add_diagnosis(overview, page);
	ks_timeline_report(&overview->timeline, page);
	describe_recording(overview, ks_result_top(page->about));
}

static bool has_word(const char *text, const char *word)
{
	for (const char *at = text; (at = strstr(at, word)); at++)
		if ((at == text || !isalnum((unsigned char)at[-1])) &&
		    !isalnum((unsigned char)at[strlen(word)]))
			return true;
	return false;
}

/* Whether @text holds "VM NAME", or the pid, of a VM that was not chosen. */
static bool mentions_other_tenant(const struct ks_overview *overview, const char *text)
{
	struct ks_machines *machines = overview->session->machines;

	KS_VEC_FOR_EACH(vm, &machines->all) {
		if ((*vm)->pid <= 0 || ks_timeline_has_vm(&overview->timeline, *vm))
			continue;

		KS_AUTO_FREE char *name = ks_format("VM %s", ks_machine_name(machines, *vm));
		KS_AUTO_FREE char *pid = ks_format("%d", (*vm)->pid);

		if (has_word(text, name) || has_word(text, pid))
			return true;
	}
	return false;
}

void ks_overview_add_warnings(const struct ks_overview *overview, struct ks_page *page)
{
	KS_VEC_FOR_EACH(note, &overview->session->notes->list)
		if (note->level == KS_NOTE_WARNING &&
		    !(ks_timeline_chooses_vms(&overview->timeline) &&
		      mentions_other_tenant(overview, note->text)))
			KS_VEC_PUSH(&page->about->warnings, note->text);
}
