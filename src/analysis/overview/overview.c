#include "analysis/overview/overview.h"

#include <ctype.h>

#include "analysis/exits/exits.h"
#include "analysis/overview/timeline.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "analysis/why/why_report.h"
#include "base/text.h"
#include "machine/sweep.h"

#define MAX_TIMELINES 24
#define MAX_DIAGNOSED_VMS 200

struct ks_overview {
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_analysis_set analyses;

	struct ks_timeline timeline;
	/* The timeline's sources. Each is NULL if the recording lacks its events. */
	const struct ks_attr *sampling, *exit_event;
	struct ks_vcpu_tracker *tracker; /* borrowed from its analysis */
};

/* Returns the VM that a thread belongs to, or NULL if the thread is not selected. */
static const struct ks_machine *chosen_vm(struct ks_overview *overview, int32_t pid, int32_t tid)
{
	struct ks_machines *machines = overview->session->machines;
	const struct ks_thread *thread = ks_machine_thread(machines, machines->host, pid, tid);
	const struct ks_machine *vm =
		thread->process->vm ?: ks_machines_get(machines, KS_MAX(pid, 0));
	bool is_chosen = overview->tracker
				 ? ks_vcpu_tracker_takes(overview->tracker, thread)
				 : ks_filter_takes_thread(overview->filter, machines, thread);

	return is_chosen ? vm : NULL;
}

static bool chooses_vms(const struct ks_overview *overview)
{
	return overview->tracker ? ks_vcpu_tracker_chooses_vms(overview->tracker)
				 : ks_filter_selects_vms(overview->filter);
}

static void take_span(void *context, const struct ks_vcpu_span *span)
{
	struct ks_overview *overview = context;
	const struct ks_machine *vm =
		chosen_vm(overview, span->account->vm_pid, span->account->tid);

	if (vm)
		ks_timeline_add_span(&overview->timeline, vm, span);
}

static void add_to_timeline(void *context, const struct ks_event *sample)
{
	struct ks_overview *overview = context;

	if (sample->type != PERF_RECORD_SAMPLE ||
	    !ks_filter_takes_time(overview->filter, sample->time_ns))
		return;

	unsigned int mode = ks_event_cpumode(sample);
	bool is_exit = sample->attr == overview->exit_event;
	bool in_guest =
		sample->attr == overview->sampling &&
		(mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER);
	const struct ks_machine *vm =
		is_exit || in_guest ? chosen_vm(overview, sample->pid, sample->tid) : NULL;

	ks_timeline_reach(&overview->timeline, sample->time_ns);
	if (vm)
		ks_timeline_count(&overview->timeline, vm,
				  is_exit ? KS_TALLY_EXITS : KS_TALLY_SAMPLES, sample->time_ns);
}

static void keep_timeline(void *overview, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(series, &((struct ks_overview *)overview)->timeline.series)
		ks_sweep_keep_machine(sweep, (*series)->vm);
}

struct ks_overview *ks_overview_new(struct ks_session *session, const struct ks_filter *filter,
				    const struct ks_attr *sampling)
{
	struct ks_overview *overview = KS_NEW(struct ks_overview);
	const struct ks_kvm_arch *arch;
	struct ks_error why;

	*overview = (struct ks_overview){ session, filter, .sampling = sampling };
	ks_session_observe(session, (struct ks_observer){ add_to_timeline, keep_timeline,
							  .context = overview });
	ks_analysis_set_init(&overview->analyses, session, filter);
	KS_VEC_FOR_EACH(row, &overview->analyses.rows)
		if (row->obstacle && row->ops->report)
			ks_detail(session->notes, "the page has no %s: %s", row->ops->subject,
				  row->obstacle);

	if (ks_analysis_state(&overview->analyses, &ks_exits_analysis) &&
	    !ks_kvm_arch_find(session->header->arch, &arch, &why)) {
		const struct ks_kvm_rule *rule = ks_kvm_exit_rule(arch);

		overview->exit_event =
			ks_header_find_tracepoint(session->header, rule->system, rule->event);
	}
	overview->tracker = ks_analysis_state(&overview->analyses, &ks_vcpu_analysis);
	if (overview->tracker)
		ks_vcpu_tracker_set_sink(overview->tracker,
					 (struct ks_vcpu_sink){ take_span, overview });
	return overview;
}

void ks_overview_free(struct ks_overview *overview)
{
	if (!overview)
		return;
	ks_analysis_set_fini(&overview->analyses);
	ks_timeline_fini(&overview->timeline);
	free(overview);
}

static void list_vms(const struct ks_overview *overview, struct ks_section *about)
{
	static const struct ks_column columns[] = { { "name", .type = KS_TEXT },
						    { "pid", .type = KS_ID },
						    { "label", .type = KS_TEXT } };
	struct ks_table *table = ks_section_add_table(about, "vms", columns, KS_ARRAY_LEN(columns));
	struct ks_machines *machines = overview->session->machines;
	KS_SCOPED(ks_vm_labels) labels = { 0 };

	KS_VEC_FOR_EACH(series, &overview->timeline.series) {
		const struct ks_machine *vm = (*series)->vm;

		ks_table_add_row(
			table,
			(struct ks_cell[]){ ks_text(ks_machine_name(machines, vm)), ks_id(vm->pid),
					    ks_text(ks_machine_label(&labels, machines, vm)) });
	}
}

static void describe_recording(const struct ks_overview *overview, struct ks_section *top)
{
	const struct ks_header *header = overview->session->header;
	const char *path = ks_recording_name(overview->session->recording);

	ks_section_fact(top, "recording", NULL, KS_TEXT,
			ks_text(*basename(path) ? basename(path) : path));
	ks_section_fact(top, "hostname", NULL, KS_TEXT, ks_text(header->hostname));
	ks_section_fact(top, "os_release", NULL, KS_TEXT, ks_text(header->os_release));
	ks_section_fact(top, "arch", NULL, KS_TEXT, ks_text(header->arch));
	ks_section_fact(top, "duration_ns", NULL, KS_NS,
			ks_number(overview->timeline.end_ns - overview->timeline.start_ns));
	list_vms(overview, top);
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
	page->about = ks_result_new();
	ks_analysis_set_finish(&overview->analyses);
	KS_VEC_FOR_EACH(analysis, &overview->analyses.rows)
		if (analysis->state && analysis->ops->report)
			analysis->ops->report(analysis->state, overview->session, page);
	/* The reports have hidden other tenants by now, so no cause names one. */
	add_diagnosis(overview, page);
	page->timeline =
		ks_timeline_result(&overview->timeline, overview->session->machines, MAX_TIMELINES);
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
		    !(chooses_vms(overview) && mentions_other_tenant(overview, note->text)))
			KS_VEC_PUSH(&page->about->warnings, note->text);
}
