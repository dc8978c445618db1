#include "analysis/vcpu/vcpu_report.h"

#include "analysis/vcpu/tenants.h"
#include "analysis/vcpu/thread_report.h"
#include "analysis/vcpu/vcpu_rows.h"
#include "analysis/vcpu/vcpu_tracker.h"
#include "analysis/vcpu/wake_report.h"

/* Text leaves out a culprit that took less than this share of its victim's time, in percent. */
#define MIN_SHOWN_STEAL 0.1
#define MAX_SHOWN_CULPRITS 20
#define MAX_PAGE_VCPUS 2000
#define MAX_PAGE_STEAL_ROWS 1000
#define MAX_PAGE_THREADS 600

static const struct ks_bar_part bar_parts[KS_PART_COUNT] = {
	{ "guest", 'G', KS_GREEN }, { "kvm", 'k', KS_BLUE },	     { "vmm", 'v', KS_MAGENTA },
	{ "poll", 'p', KS_CYAN },   { "idle", '.', KS_GREY },	     { "blocked", 'b', KS_YELLOW },
	{ "steal", 'S', KS_RED },   { "throttled", 'T', KS_YELLOW }, { "unknown", '?', KS_GREY },
};

static const char *const part_keys[KS_PART_COUNT] = {
	"guest_ns",   "kvm_ns",	  "vmm_ns",	  "poll_ns",	"idle_ns",
	"blocked_ns", "steal_ns", "throttled_ns", "unknown_ns",
};

static void put_parts(struct ks_row *row, const uint64_t *part_ns, bool knows_throttling)
{
	uint64_t wall_ns = ks_wall_ns(part_ns);

	ks_row_put(row, NULL, "Time", KS_BAR,
		   ks_bar(row->table->result, bar_parts, part_ns, KS_PART_COUNT));
	ks_row_put(row, "wall_ns", NULL, KS_NS, ks_number(wall_ns));
	for (size_t part = 0; part < KS_PART_COUNT; part++) {
		bool known = knows_throttling || part != KS_PART_THROTTLED;

		ks_row_put(row, part_keys[part], NULL, KS_NS, ks_number_if(known, part_ns[part]));
		ks_row_put_share(row, bar_parts[part].title, (enum ks_part)part, KS_PART_GUEST,
				 known ? ks_percent(part_ns[part], wall_ns) : ks_unknown());
	}
}

/* The fields that lie within a part. */
static void put_within(struct ks_row *row, const struct ks_budget *budget,
		       const struct ks_vcpu_counts *counts)
{
	ks_row_put(row, "idle_io_ns", NULL, KS_NS,
		   ks_number_if(budget->knows_io, counts->idle_io_ns));
	ks_row_put(row, "blocked_memory_ns", NULL, KS_NS, ks_number(counts->blocked_memory_ns));
}

/* With @titled the columns are for text, and otherwise for JSON and CSV. */
static void put_wakeups(struct ks_row *row, const struct ks_vcpu_account *account, bool titled)
{
	const struct ks_histogram *latency = &account->wakeup_ns;
	const struct ks_vcpu_counts *counts = &account->counts;
	uint64_t poll_ns = counts->part_ns[KS_PART_POLL];
	const struct {
		const char *key, *title;
		enum ks_type type;
		bool known;
		uint64_t value;
	} cells[] = {
		{ "wakeups", "Wake-ups", KS_COUNT, true, latency->count },
		{ "wakeup_p50_ns", "p50", KS_NS, latency->count,
		  ks_histogram_percentile(latency, 50) },
		{ "wakeup_p99_ns", "p99", KS_NS, latency->count,
		  ks_histogram_percentile(latency, 99) },
		{ "wakeup_max_ns", "Max", KS_NS, latency->count, latency->max },
		{ "halts", "Halts", KS_COUNT, true, counts->halts },
		{ "wakeups_saved", "Saved", KS_COUNT, true, counts->saved_wakeups },
		{ "poll_wasted_ns", "Polled in vain", KS_NS, true,
		  poll_ns - KS_MIN(poll_ns, counts->useful_poll_ns) },
		{ "poll_per_saved_wakeup_ns", "Poll per saved", KS_NS, counts->saved_wakeups,
		  poll_ns / (counts->saved_wakeups ?: 1) },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cells); i++)
		ks_row_put(row, titled ? NULL : cells[i].key, titled ? cells[i].title : NULL,
			   cells[i].type, ks_number_if(cells[i].known, cells[i].value));
}

static void add_vcpus(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_text)
{
	struct ks_row row =
		ks_vcpu_table(result, "vcpus", in_text ? "Each vCPU, in % of its time" : NULL);

	KS_VEC_FOR_EACH(account, &summary->vcpus) {
		ks_row_put_vcpu(&row, summary, *account);
		put_parts(&row, (*account)->counts.part_ns, (*account)->knows_throttling);
		ks_row_put(&row, "exits", NULL, KS_COUNT, ks_number((*account)->counts.exits));
		put_wakeups(&row, *account, false);
		ks_row_put(&row, "quota_cgroup", NULL, KS_TEXT, ks_text((*account)->quota_cgroup));
		put_within(&row, summary->budget, &(*account)->counts);
		ks_row_put_wake_sources(&row, summary->budget, &(*account)->counts, false);
		ks_row_end(&row);
	}
}

static void add_vms(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_text)
{
	struct ks_row row =
		ks_vcpu_table(result, "vms", in_text ? "Each VM, in % of its vCPUs' time" : NULL);

	KS_VEC_FOR_EACH(vm, &summary->vms) {
		ks_row_put_vm_of(&row, summary, vm->vcpus[0]);
		ks_row_put(&row, "vcpu_count", "vCPUs", KS_COUNT, ks_number(vm->vcpu_count));
		put_parts(&row, vm->counts.part_ns, vm->knows_throttling);
		put_within(&row, summary->budget, &vm->counts);
		ks_row_end(&row);
	}
}

static void add_wakeups(struct ks_result *result, struct ks_vcpu_summary *summary)
{
	struct ks_row row = ks_vcpu_table(result, NULL, "Wake-up latency, and halt polling");

	KS_VEC_FOR_EACH(account, &summary->vcpus) {
		if (!(*account)->wakeup_ns.count && !(*account)->counts.halts)
			continue;
		ks_row_put_vcpu(&row, summary, *account);
		put_wakeups(&row, *account, true);
		ks_row_end(&row);
	}
}

struct steal {
	const struct ks_vcpu_account *victim;
	const struct ks_culprit *culprit; /* NULL for the steal that has no known culprit */
	uint64_t time_ns;
	size_t order;
};

struct steals {
	struct steal *items;
	size_t len, cap;
};

static int compare_steals(const void *left, const void *right)
{
	const struct steal *a = left, *b = right;

	return KS_COMPARE(b->time_ns, a->time_ns) ?: KS_COMPARE(a->order, b->order);
}

static void list_steals(struct steals *steals, const struct ks_vcpu_account *victim)
{
	uint64_t left_ns = victim->counts.part_ns[KS_PART_STEAL];

	KS_VEC_FOR_EACH(culprit, &victim->culprits) {
		/* Live, a wait that began in the last interval is blamed only once it is over. */
		uint64_t time_ns = KS_MIN(culprit->time_ns, left_ns);

		if (time_ns)
			KS_VEC_PUSH(steals,
				    (struct steal){ victim, culprit, time_ns, steals->len });
		left_ns -= time_ns;
	}
	if (left_ns)
		KS_VEC_PUSH(steals, (struct steal){ victim, NULL, left_ns, steals->len });
}

static struct ks_cell share_of_wall(const struct steal *steal)
{
	return ks_percent(steal->time_ns, ks_wall_ns(steal->victim->counts.part_ns));
}

static void add_steal_row(struct ks_row *row, struct ks_vcpu_summary *summary,
			  const struct steal *steal)
{
	static const struct ks_culprit unknown = { .task = { .pid = -1, .tid = -1 }, .cpu = -1 };
	const struct ks_culprit *culprit = steal->culprit ?: &unknown;
	const struct ks_vcpu_account *culprit_vcpu = ks_vcpu_of_task(summary, &culprit->task);

	ks_row_put(row, "victim", "Victim", KS_TEXT,
		   ks_text(ks_vcpu_label(summary, steal->victim)));
	ks_row_put(row, "victim_tid", NULL, KS_ID, ks_id(steal->victim->tid));
	ks_row_put(row, "victim_pid", NULL, KS_ID, ks_id(steal->victim->vm_pid));
	ks_row_put(row, "victim_vm", NULL, KS_TEXT,
		   ks_text(ks_vm_of_vcpu(summary, steal->victim).name));
	ks_row_put(row, "culprit", "Culprit", KS_TEXT,
		   ks_text(steal->culprit ? ks_culprit_label(summary, &culprit->task) : "others"));
	ks_row_put(row, "culprit_tid", "TID", KS_ID, ks_id(culprit->task.tid));
	ks_row_put(row, "culprit_pid", NULL, KS_ID, ks_id(culprit->task.pid));
	ks_row_put(row, "culprit_vm", NULL, KS_TEXT,
		   ks_text(ks_vm_of_task(summary, &culprit->task).name));
	ks_row_put(row, "culprit_vcpu", NULL, KS_ID, ks_id(culprit_vcpu ? culprit_vcpu->vcpu : -1));
	ks_row_put(row, "cpu", "CPU", KS_ID, ks_id(culprit->cpu));
	ks_row_put(row, "time_ns", NULL, KS_NS, ks_number(steal->time_ns));
	ks_row_put_real(row, "Time (ms)", 1, ks_real((double)steal->time_ns / KS_NS_PER_MS));
	ks_row_put(row, NULL, "Of its time", KS_PERCENT, share_of_wall(steal));
	ks_row_put(row, NULL, "Of its steal", KS_PERCENT,
		   ks_percent(steal->time_ns, steal->victim->counts.part_ns[KS_PART_STEAL]));
	ks_row_end(row);
}

/* JSON gets every row. Text gets only the large ones, unless @in_full is set. */
static void add_steal(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_full)
{
	struct ks_row all = ks_vcpu_table(result, "steal", NULL);
	struct ks_row shown =
		ks_vcpu_table(result, NULL, "Who steals: what ran while a vCPU waited");
	struct steals steals = { 0 };

	KS_VEC_FOR_EACH(account, &summary->vcpus)
		list_steals(&steals, *account);
	KS_VEC_SORT(&steals, compare_steals);
	KS_VEC_FOR_EACH(steal, &steals) {
		add_steal_row(&all, summary, steal);
		if (in_full || (shown.table->rows.len < MAX_SHOWN_CULPRITS &&
				share_of_wall(steal).real >= MIN_SHOWN_STEAL))
			add_steal_row(&shown, summary, steal);
	}
	free(steals.items);
}

/* Text has only the main culprit, in the table of threads. */
static void add_thread_steal(struct ks_result *result, struct ks_vcpu_summary *summary)
{
	struct ks_row row = ks_vcpu_table(result, "thread_steal", NULL);
	struct steals steals = { 0 };

	KS_VEC_FOR_EACH(vm, &summary->vms)
		KS_VEC_FOR_EACH(thread, &vm->threads)
			list_steals(&steals, *thread);
	KS_VEC_SORT(&steals, compare_steals);
	KS_VEC_FOR_EACH(steal, &steals)
		add_steal_row(&row, summary, steal);
	free(steals.items);
}

static void add_series(struct ks_row *row, struct ks_vcpu_summary *summary,
		       const struct ks_vcpu_timeline *timeline,
		       const struct ks_vcpu_account *account)
{
	const struct ks_vcpu_series *series = ks_vcpu_series_of(timeline, account);
	const struct ks_budget *budget = timeline->budget;

	for (size_t i = 0; series && i < series->intervals.len; i++) {
		const uint64_t *part_ns = series->intervals.items[i].part_ns;
		uint64_t start_ns = budget->start_ns + i * timeline->interval_ns;
		/* This is what --time takes after a +. */
		uint64_t offset_ns = start_ns - KS_MIN(timeline->first_sample_ns ?: UINT64_MAX,
						       budget->start_ns);

		if (!ks_wall_ns(part_ns))
			continue;
		ks_row_put_vcpu(row, summary, account);
		ks_row_put_column(
			row,
			(struct ks_column){ NULL, "At (s)", KS_REAL, .before = "+", .decimals = 3 },
			ks_real((double)offset_ns / KS_NS_PER_S));
		ks_row_put(row, "start_ns", NULL, KS_NS, ks_number(start_ns));
		ks_row_put(row, "end_ns", NULL, KS_NS,
			   ks_number(start_ns +
				     KS_MIN(timeline->interval_ns, budget->end_ns - start_ns)));
		put_parts(row, part_ns, account->knows_throttling);
		ks_row_put(row, "blocked_memory_ns", NULL, KS_NS,
			   ks_number(series->intervals.items[i].blocked_memory_ns));
		ks_row_end(row);
	}
}

static void add_intervals(struct ks_result *result, struct ks_vcpu_summary *summary,
			  const struct ks_vcpu_timeline *timeline)
{
	struct ks_row row = ks_vcpu_table(result, "intervals", "Over time, in % of each interval");

	KS_VEC_FOR_EACH(account, &summary->vcpus)
		add_series(&row, summary, timeline, *account);
}

/* The caller frees the text. */
static char *name_selection(const struct ks_vcpu_report *report, const struct ks_scope *scope)
{
	if (scope->vcpu >= 0)
		return ks_format("pid(s) %d, VCPU %d", scope->vm_pid, scope->vcpu);
	if (scope->vm_pid >= 0)
		return ks_format("pid(s) %d", scope->vm_pid);
	return ks_strdup(report->selection);
}

static void describe(struct ks_section *top, const struct ks_vcpu_report *report,
		     const struct ks_scope *scope)
{
	const struct ks_budget *budget = report->budget;
	KS_AUTO_FREE char *selection = name_selection(report, scope);

	if (report->source) {
		ks_section_heading(top, "vCPU time for %s", selection);
		ks_section_fact(top, "source", NULL, KS_TEXT, ks_text(report->source));
		ks_section_fact(top, "percentile_error_percent", NULL, KS_REAL,
				ks_real(report->error_percent));
	} else {
		ks_section_heading(top, "vCPU time over %.2f s, for %s",
				   (double)(budget->end_ns - budget->start_ns) / KS_NS_PER_S,
				   selection);
		ks_section_fact(top, "start_ns", NULL, KS_NS, ks_number(budget->start_ns));
		ks_section_fact(top, "end_ns", NULL, KS_NS, ks_number(budget->end_ns));
	}
	ks_section_fact(top, "duration_ns", NULL, KS_NS,
			ks_number(budget->end_ns - budget->start_ns));
	ks_section_fact(top, "lost_events", NULL, KS_COUNT, ks_number(budget->lost_events));
}

struct ks_result *ks_vcpu_result(const struct ks_vcpu_report *report, const struct ks_scope *scope)
{
	struct ks_result *result = ks_result_new();
	KS_SCOPED(ks_vcpu_summary) summary;

	ks_vcpu_summary_init(&summary, report->budget, scope);
	describe(ks_result_top(result), report, scope);
	if (!summary.vcpus.len && report->source)
		ks_section_heading(ks_result_top(result), "%s",
				   report->budget->accounts.len ? "No such vCPU runs now."
								: "No VM runs on this host now.");

	if (scope->level == KS_LEVEL_VMS)
		add_vms(result, &summary, true);
	if (scope->level == KS_LEVEL_ROWS)
		add_steal(result, &summary, true);
	if (report->timeline)
		add_intervals(result, &summary, report->timeline);
	add_vcpus(result, &summary, scope->level != KS_LEVEL_VMS);
	if (scope->level != KS_LEVEL_VMS)
		add_vms(result, &summary, summary.vms.len < summary.vcpus.len);
	if (scope->level != KS_LEVEL_ROWS)
		add_steal(result, &summary, false);
	add_wakeups(result, &summary);
	ks_add_wake_tables(result, &summary);
	ks_add_thread_tables(result, &summary);
	add_thread_steal(result, &summary);
	return result;
}

void ks_vcpu_explain_emptiness(const struct ks_budget *budget, struct ks_notes *notes)
{
	KS_SCOPED(ks_ints) pids = { 0 };
	KS_SCOPED(ks_buf) vms = { 0 };

	KS_VEC_FOR_EACH(item, &budget->accounts) {
		const struct ks_vcpu_account *account = *item;

		if (!account->left_out && ks_wall_ns(account->counts.part_ns))
			return;
		if (pids.len < 16 && !ks_ints_contain(&pids, account->vm_pid)) {
			ks_buf_format(&vms, "%s%s (pid %d)", pids.len ? ", " : "", account->vm,
				      account->vm_pid);
			KS_VEC_PUSH(&pids, account->vm_pid);
		}
	}
	if (pids.len)
		ks_warn(notes, "no vCPU has any time within the selection; the VMs are %s",
			ks_buf_text(&vms));
	else
		ks_warn(notes, "no vCPU ran in this time; `kvmscope list` shows the VMs of a host");
}

/* ---- The row in the table of analyses ---- */

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err)
{
	struct ks_vcpu_tracker *tracker;

	KS_TRY(ks_vcpu_tracker_new(session, filter, &tracker, err));
	*out = ks_vcpu_tracker_observer(tracker);
	return 0;
}

static void analysis_report(void *tracker, struct ks_session *session, struct ks_page *page)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(tracker);

	if (ks_vcpu_tracker_chooses_vms(tracker))
		ks_hide_other_tenants(session, tracker);

	const struct ks_vcpu_report report = { budget, .selection = "" };
	struct ks_result *result = ks_vcpu_result(&report, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS));

	ks_page_limit_rows(result, "vcpus", "steal_ns", MAX_PAGE_VCPUS, session->notes,
			   "vCPUs with the most steal");
	ks_page_limit_rows(result, "steal", "time_ns", MAX_PAGE_STEAL_ROWS, session->notes,
			   "largest pairs of victim and culprit");
	ks_page_limit_rows(result, "threads", "running_ns", MAX_PAGE_THREADS, session->notes,
			   "busiest threads of VMMs");
	ks_page_limit_rows(result, "thread_steal", "time_ns", MAX_PAGE_THREADS, NULL, "culprits");
	ks_page_limit_rows(result, "wakers", "wakes", 0, NULL, "wakers");
	ks_page_limit_rows(result, "vms", "steal_ns", 0, NULL, "VMs");
	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ "budget", result });
}

static void analysis_finish(void *tracker)
{
	ks_vcpu_tracker_finish(tracker);
}

static void analysis_free(void *tracker)
{
	ks_vcpu_tracker_free(tracker);
}

const struct ks_analysis ks_vcpu_analysis = { "vCPU time", analysis_open, analysis_report,
					      analysis_free, .finish = analysis_finish };
