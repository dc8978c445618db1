#include "analysis/vcpu/vcpu_report.h"

#include "analysis/vcpu/vcpu_findings.h"

/* Text leaves out a culprit that took less than this share of its victim's time, in percent. */
#define MIN_SHOWN_STEAL 0.1
#define MAX_SHOWN_CULPRITS 20
#define MAX_CELLS 48

static const struct ks_bar_part bar_parts[KS_PART_COUNT] = {
	{ "guest", 'G', KS_GREEN }, { "kvm", 'k', KS_BLUE },	     { "vmm", 'v', KS_MAGENTA },
	{ "poll", 'p', KS_CYAN },   { "idle", '.', KS_GREY },	     { "blocked", 'b', KS_YELLOW },
	{ "steal", 'S', KS_RED },   { "throttled", 'T', KS_YELLOW }, { "unknown", '?', KS_GREY },
};

static const char *const part_keys[KS_PART_COUNT] = {
	"guest_ns",   "kvm_ns",	  "vmm_ns",	  "poll_ns",	"idle_ns",
	"blocked_ns", "steal_ns", "throttled_ns", "unknown_ns",
};

/* A row in the making. With no table rows yet, each cell also adds its column. */
struct row {
	struct ks_vcpu_summary *summary;
	struct ks_table *table;
	struct ks_cell cells[MAX_CELLS];
	size_t len;
};

static void put(struct row *row, const char *key, const char *title, enum ks_type type,
		struct ks_cell cell)
{
	if (row->table->columns.len == row->len)
		ks_table_add_column(row->table, (struct ks_column){ .key = key,
								    .title = title,
								    .type = type,
								    .decimals = 1 });
	row->cells[row->len++] = cell;
}

static void end_row(struct row *row)
{
	ks_table_add_row(row->table, row->cells);
	row->len = 0;
}

static struct row start_table(struct ks_result *result, struct ks_vcpu_summary *summary,
			      const char *key, const char *heading)
{
	struct row row = { summary,
			   .table = ks_section_add_table(ks_result_top(result), key, NULL, 0) };

	row.table->heading = heading;
	row.table->not_in_text = !heading;
	return row;
}

static void put_vm(struct row *row, const struct ks_vcpu_account *account)
{
	struct ks_vm_names vm = ks_vm_of_vcpu(row->summary, account);

	put(row, NULL, "VM", KS_TEXT, ks_text(vm.label));
	put(row, "vm", NULL, KS_TEXT, ks_text(vm.name));
	put(row, "vm_pid", NULL, KS_ID, ks_id(account->vm_pid));
}

static void put_vcpu(struct row *row, const struct ks_vcpu_account *account)
{
	put_vm(row, account);
	put(row, "vcpu", "vCPU", KS_ID, ks_id(account->vcpu));
	put(row, "tid", NULL, KS_ID, ks_id(account->tid));
}

static void put_parts(struct row *row, const uint64_t *part_ns, bool knows_throttling)
{
	uint64_t wall_ns = ks_wall_ns(part_ns);

	put(row, NULL, "Time", KS_BAR,
	    ks_bar(row->table->result, bar_parts, part_ns, KS_PART_COUNT));
	put(row, "wall_ns", NULL, KS_NS, ks_number(wall_ns));
	for (size_t part = 0; part < KS_PART_COUNT; part++) {
		bool known = knows_throttling || part != KS_PART_THROTTLED;

		put(row, part_keys[part], NULL, KS_NS, ks_number_if(known, part_ns[part]));
		put(row, NULL, bar_parts[part].title, KS_REAL,
		    known ? ks_percent(part_ns[part], wall_ns) : ks_unknown());
	}
}

/* With @titled they are for text, and otherwise for JSON and CSV. */
static void put_wakeups(struct row *row, const struct ks_vcpu_account *account, bool titled)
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
		put(row, titled ? NULL : cells[i].key, titled ? cells[i].title : NULL,
		    cells[i].type, ks_number_if(cells[i].known, cells[i].value));
}

static void add_vcpus(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_text)
{
	struct row row = start_table(result, summary, "vcpus",
				     in_text ? "Each vCPU, in % of its time" : NULL);

	KS_VEC_FOR_EACH(account, &summary->vcpus) {
		put_vcpu(&row, *account);
		put_parts(&row, (*account)->counts.part_ns, (*account)->knows_throttling);
		put(&row, "exits", NULL, KS_COUNT, ks_number((*account)->counts.exits));
		put_wakeups(&row, *account, false);
		put(&row, "quota_cgroup", NULL, KS_TEXT, ks_text((*account)->quota_cgroup));
		end_row(&row);
	}
}

static void add_vms(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_text)
{
	struct row row = start_table(result, summary, "vms",
				     in_text ? "Each VM, in % of its vCPUs' time" : NULL);

	KS_VEC_FOR_EACH(vm, &summary->vms) {
		put_vm(&row, vm->vcpus[0]);
		put(&row, "vcpu_count", "vCPUs", KS_COUNT, ks_number(vm->vcpu_count));
		put_parts(&row, vm->counts.part_ns, vm->knows_throttling);
		end_row(&row);
	}
}

static void add_wakeups(struct ks_result *result, struct ks_vcpu_summary *summary)
{
	struct row row = start_table(result, summary, NULL, "Wake-up latency, and halt polling");

	KS_VEC_FOR_EACH(account, &summary->vcpus) {
		if (!(*account)->wakeup_ns.count && !(*account)->counts.halts)
			continue;
		put_vcpu(&row, *account);
		put_wakeups(&row, *account, true);
		end_row(&row);
	}
}

struct theft {
	const struct ks_vcpu_account *victim;
	const struct ks_culprit *culprit; /* NULL for the steal that has no known culprit */
	uint64_t time_ns;
	size_t order;
};

struct thefts {
	struct theft *items;
	size_t len, cap;
};

static int compare_thefts(const void *left, const void *right)
{
	const struct theft *a = left, *b = right;

	return KS_COMPARE(b->time_ns, a->time_ns) ?: KS_COMPARE(a->order, b->order);
}

static void list_thefts(struct thefts *thefts, const struct ks_vcpu_account *victim)
{
	uint64_t left_ns = victim->counts.part_ns[KS_PART_STEAL];

	KS_VEC_FOR_EACH(culprit, &victim->culprits) {
		/* Live, a wait that began in the last interval is blamed only once it is over. */
		uint64_t time_ns = KS_MIN(culprit->time_ns, left_ns);

		if (time_ns)
			KS_VEC_PUSH(thefts,
				    (struct theft){ victim, culprit, time_ns, thefts->len });
		left_ns -= time_ns;
	}
	if (left_ns)
		KS_VEC_PUSH(thefts, (struct theft){ victim, NULL, left_ns, thefts->len });
}

static struct ks_cell share_of_wall(const struct theft *theft)
{
	return ks_percent(theft->time_ns, ks_wall_ns(theft->victim->counts.part_ns));
}

static void add_theft(struct row *row, const struct theft *theft)
{
	struct ks_vcpu_summary *summary = row->summary;
	static const struct ks_culprit unknown = { .task = { .pid = -1, .tid = -1 }, .cpu = -1 };
	const struct ks_culprit *culprit = theft->culprit ?: &unknown;
	const struct ks_vcpu_account *rival = ks_vcpu_of_task(summary, &culprit->task);

	put(row, "victim", "Victim", KS_TEXT, ks_text(ks_vcpu_label(summary, theft->victim)));
	put(row, "victim_tid", NULL, KS_ID, ks_id(theft->victim->tid));
	put(row, "victim_pid", NULL, KS_ID, ks_id(theft->victim->vm_pid));
	put(row, "victim_vm", NULL, KS_TEXT, ks_text(ks_vm_of_vcpu(summary, theft->victim).name));
	put(row, "culprit", "Culprit", KS_TEXT,
	    ks_text(theft->culprit ? ks_culprit_label(summary, &culprit->task) : "others"));
	put(row, "culprit_tid", "TID", KS_ID, ks_id(culprit->task.tid));
	put(row, "culprit_pid", NULL, KS_ID, ks_id(culprit->task.pid));
	put(row, "culprit_vm", NULL, KS_TEXT, ks_text(ks_vm_of_task(summary, &culprit->task).name));
	put(row, "culprit_vcpu", NULL, KS_ID, ks_id(rival ? rival->vcpu : -1));
	put(row, "cpu", "CPU", KS_ID, ks_id(culprit->cpu));
	put(row, "time_ns", NULL, KS_NS, ks_number(theft->time_ns));
	put(row, NULL, "Time (ms)", KS_REAL, ks_real((double)theft->time_ns / KS_NS_PER_MS));
	put(row, NULL, "Of its time", KS_PERCENT, share_of_wall(theft));
	put(row, NULL, "Of its steal", KS_PERCENT,
	    ks_percent(theft->time_ns, theft->victim->counts.part_ns[KS_PART_STEAL]));
	end_row(row);
}

/* Text gets those that matter, and with @in_full all. */
static void add_steal(struct ks_result *result, struct ks_vcpu_summary *summary, bool in_full)
{
	struct row all = start_table(result, summary, "steal", NULL);
	struct row shown =
		start_table(result, summary, NULL, "Who steals: what ran while a vCPU waited");
	struct thefts thefts = { 0 };

	KS_VEC_FOR_EACH(account, &summary->vcpus)
		list_thefts(&thefts, *account);
	KS_VEC_SORT(&thefts, compare_thefts);
	KS_VEC_FOR_EACH(theft, &thefts) {
		add_theft(&all, theft);
		if (in_full || (shown.table->rows.len < MAX_SHOWN_CULPRITS &&
				share_of_wall(theft).real >= MIN_SHOWN_STEAL))
			add_theft(&shown, theft);
	}
	free(thefts.items);
}

static void add_series(struct row *row, const struct ks_vcpu_course *course,
		       const struct ks_vcpu_account *account)
{
	const struct ks_vcpu_series *series = ks_vcpu_series_of(course, account);
	const struct ks_budget *budget = course->budget;

	for (size_t i = 0; series && i < series->intervals.len; i++) {
		const uint64_t *part_ns = series->intervals.items[i].part_ns;
		uint64_t offset_ns = i * course->interval_ns,
			 start_ns = budget->start_ns + offset_ns;

		if (!ks_wall_ns(part_ns))
			continue;
		put_vcpu(row, account);
		put(row, NULL, "At (s)", KS_REAL, ks_real((double)offset_ns / KS_NS_PER_S));
		row->table->columns.items[row->len - 1].decimals = 3;
		put(row, "start_ns", NULL, KS_NS, ks_number(start_ns));
		put(row, "end_ns", NULL, KS_NS,
		    ks_number(start_ns + KS_MIN(course->interval_ns, budget->end_ns - start_ns)));
		put_parts(row, part_ns, account->knows_throttling);
		end_row(row);
	}
}

static void add_course(struct ks_result *result, struct ks_vcpu_summary *summary,
		       const struct ks_vcpu_course *course)
{
	struct row row =
		start_table(result, summary, "intervals", "Over time, in % of each interval");

	KS_VEC_FOR_EACH(account, &summary->vcpus)
		add_series(&row, course, *account);
}

static void describe(struct ks_section *top, const struct ks_vcpu_report *report)
{
	const struct ks_budget *budget = report->budget;

	if (report->source) {
		ks_section_heading(top, "vCPU time for %s", report->selection);
		ks_section_fact(top, "source", NULL, KS_TEXT, ks_text(report->source));
		ks_section_fact(top, "percentile_error_percent", NULL, KS_REAL,
				ks_real(report->error_percent));
	} else {
		ks_section_heading(top, "vCPU time over %.2f s, for %s",
				   (double)(budget->end_ns - budget->start_ns) / KS_NS_PER_S,
				   report->selection);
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
	describe(ks_result_top(result), report);
	if (!summary.vcpus.len && report->source)
		ks_section_heading(ks_result_top(result), "%s",
				   report->budget->accounts.len ? "No such vCPU runs now."
								: "No VM runs on this host now.");

	if (scope->level == KS_LEVEL_VMS)
		add_vms(result, &summary, true);
	if (scope->level == KS_LEVEL_ROWS)
		add_steal(result, &summary, true);
	if (report->course)
		add_course(result, &summary, report->course);
	add_vcpus(result, &summary, scope->level != KS_LEVEL_VMS);
	if (scope->level != KS_LEVEL_VMS)
		add_vms(result, &summary, summary.vms.len < summary.vcpus.len);
	if (scope->level != KS_LEVEL_ROWS)
		add_steal(result, &summary, false);
	add_wakeups(result, &summary);
	ks_vcpu_findings(&summary, result);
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
