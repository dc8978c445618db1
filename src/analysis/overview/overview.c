#include "analysis/overview/overview.h"

#include "analysis/exits/exits.h"
#include "analysis/overview/tenants.h"
#include "analysis/overview/timeline.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "base/text.h"

/* Rows. With the flame graph, they come to some 4 MB at most. */
#define MAX_VCPUS 2000
#define MAX_THEFTS 1000
#define MAX_EXIT_ROWS 1500
#define MAX_TIMELINES 24

struct ks_overview {
	struct ks_session *session;
	const struct ks_filter *filter;
	const struct ks_attr *sampling, *exit_event;
	/* These are NULL where the recording lacks their events. */
	struct ks_exits *exits;
	struct ks_vcpu_tracker *tracker;
	struct ks_timeline timeline;
};

/* The VM that a thread belongs to; NULL if the thread is not chosen. */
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

static struct ks_exits *count_exits(struct ks_overview *overview)
{
	const struct ks_exits_options options = {
		.event = "vmexit",
		.sort_key = "sample",
		.by_vm = true,
		.histogram = true,
		.filter = overview->filter,
	};
	struct ks_exits *exits;
	struct ks_error why;

	if (!ks_exits_new(overview->session, &options, &exits, &why))
		return exits;
	ks_detail(overview->session->notes, "the page has no exits: %s", why.msg);
	return NULL;
}

struct ks_overview *ks_overview_new(struct ks_session *session, const struct ks_filter *filter,
				    const struct ks_attr *sampling)
{
	struct ks_overview *overview = KS_NEW(struct ks_overview);
	const struct ks_kvm_arch *arch;
	struct ks_error why;

	*overview = (struct ks_overview){ session, filter, .sampling = sampling };
	overview->exits = count_exits(overview);
	if (overview->exits && !ks_kvm_arch_find(session->header->arch, &arch, &why)) {
		const struct ks_kvm_rule *rule = ks_kvm_exit_rule(arch);

		overview->exit_event =
			ks_header_find_tracepoint(session->header, rule->system, rule->event);
	}
	if (ks_vcpu_tracker_new(session, filter, (struct ks_vcpu_sink){ take_span, overview },
				&overview->tracker, &why))
		ks_detail(session->notes, "the page has no vCPU time: %s", why.msg);
	return overview;
}

void ks_overview_free(struct ks_overview *overview)
{
	if (!overview)
		return;
	ks_exits_free(overview->exits);
	ks_vcpu_tracker_free(overview->tracker);
	ks_timeline_fini(&overview->timeline);
	free(overview);
}

static void add_to_timeline(struct ks_overview *overview, const struct ks_event *sample)
{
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

void ks_overview_add(struct ks_overview *overview, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_SAMPLE && ks_filter_takes_time(overview->filter, ev->time_ns))
		add_to_timeline(overview, ev);
	if (overview->exits)
		ks_exits_add(overview->exits, ev);
	if (overview->tracker)
		ks_vcpu_tracker_add(overview->tracker, ev);
}

/* Keeps the rows of table @key that are highest in @column. */
static void cut(const struct ks_overview *overview, struct ks_result *result, const char *key,
		const char *column, size_t max_rows, const char *what)
{
	KS_VEC_FOR_EACH(item, &ks_result_top(result)->tables) {
		struct ks_table *table = *item;

		if (ks_text_compare(table->key, key) || table->rows.len <= max_rows)
			continue;
		if (what)
			ks_warn(overview->session->notes,
				"the page holds the %zu %s, of %zu; choose fewer VMs with --vm",
				max_rows, what, table->rows.len);
		ks_table_sort(table, (size_t)ks_table_find_column(table, column), true);
		table->rows.len = max_rows;
	}
}

static struct ks_result *budget_result(const struct ks_overview *overview)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(overview->tracker);

	ks_vcpu_tracker_finish(overview->tracker);
	if (chooses_vms(overview))
		ks_budget_hide_other_tenants(budget, overview->session->machines);

	const struct ks_vcpu_report report = { budget, .selection = "" };
	struct ks_result *result = ks_vcpu_result(&report, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS));

	cut(overview, result, "vcpus", "steal_ns", MAX_VCPUS, "vCPUs with the most steal");
	cut(overview, result, "steal", "time_ns", MAX_THEFTS,
	    "largest pairs of victim and culprit");
	cut(overview, result, "vms", "steal_ns", 0, NULL);
	return result;
}

static void add_exits(const struct ks_overview *overview, struct ks_page *page)
{
	const struct ks_exit_view *by_vm;
	const struct ks_exit_table *table = ks_exits_finish(overview->exits, &by_vm);
	struct ks_exit_view summed = *by_vm;

	summed.by_vm = false;
	page->parts[KS_PAGE_EXITS] = ks_exit_table_result(table, &summed);
	page->parts[KS_PAGE_EXITS_BY_VM] = ks_exit_table_result(table, by_vm);
	cut(overview, page->parts[KS_PAGE_EXITS], "rows", "count", MAX_EXIT_ROWS / 5,
	    "most frequent exit reasons");
	cut(overview, page->parts[KS_PAGE_EXITS_BY_VM], "rows", "count", MAX_EXIT_ROWS,
	    "most frequent pairs of VM and exit reason");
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
		const struct ks_machine *vm = ks_timeline_series_vm(*series);

		ks_table_add_row(
			table,
			(struct ks_cell[]){ ks_text(ks_machine_name(machines, vm)), ks_id(vm->pid),
					    ks_text(ks_machine_label(&labels, machines, vm)) });
	}
}

static struct ks_result *about_result(const struct ks_overview *overview,
				      const struct ks_page *page)
{
	const struct ks_header *header = overview->session->header;
	const char *path = ks_recording_name(overview->session->recording);
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);

	ks_section_fact(top, "recording", NULL, KS_TEXT,
			ks_text(*ks_base_name(path) ? ks_base_name(path) : path));
	ks_section_fact(top, "hostname", NULL, KS_TEXT, ks_text(header->hostname));
	ks_section_fact(top, "os_release", NULL, KS_TEXT, ks_text(header->os_release));
	ks_section_fact(top, "arch", NULL, KS_TEXT, ks_text(header->arch));
	ks_section_fact(top, "duration_ns", NULL, KS_NS,
			ks_number(overview->timeline.end_ns - overview->timeline.start_ns));
	list_vms(overview, top);
	for (size_t part = KS_PAGE_BUDGET; part <= KS_PAGE_EXITS; part++) {
		if (!page->parts[part])
			continue;
		KS_VEC_FOR_EACH(finding, &page->parts[part]->findings)
			ks_result_finding(result, "%s", *finding);
	}
	return result;
}

void ks_overview_finish(struct ks_overview *overview, struct ks_page *page)
{
	if (overview->tracker)
		page->parts[KS_PAGE_BUDGET] = budget_result(overview);
	if (overview->exits)
		add_exits(overview, page);
	page->parts[KS_PAGE_TIMELINE] =
		ks_timeline_result(&overview->timeline, overview->session->machines, MAX_TIMELINES);
	page->parts[KS_PAGE_ABOUT] = about_result(overview, page);
}

static bool mentions_other_tenant(const struct ks_overview *overview, const char *text)
{
	struct ks_machines *machines = overview->session->machines;

	KS_VEC_FOR_EACH(vm, &machines->all)
		if ((*vm)->pid > 0 && !ks_timeline_has_vm(&overview->timeline, *vm) &&
		    ks_text_mentions_vm(text, machines, *vm))
			return true;
	return false;
}

void ks_overview_add_warnings(const struct ks_overview *overview, struct ks_page *page)
{
	KS_VEC_FOR_EACH(note, &overview->session->notes->list)
		if (note->level == KS_NOTE_WARNING &&
		    !(chooses_vms(overview) && mentions_other_tenant(overview, note->text)))
			KS_VEC_PUSH(&page->parts[KS_PAGE_ABOUT]->warnings, note->text);
}
