#include "analysis/exits/exit_report.h"

#include <inttypes.h>

#include "analysis/exits/exit_lines.h"
#include "result/row.h"

#define OCTAVES 65

static const struct exit_sort_key {
	const char *name, *column;
	const char *title; /* of the column that shows it in text, if that could be left out */
} sort_keys[] = {
	{ "sample", "count", NULL },
	{ "time", "time_ns", "Time%" },
	{ "max_t", "max_ns", "Max Time" },
	{ "min_t", "min_ns", "Min Time" },
	{ "mean_t", "mean_ns", "Avg time" },
	{ "ev_name", "name", NULL },
	{ "p50", "p50_ns", "p50" },
	{ "p99", "p99_ns", "p99" },
	{ "percent_sample", "count", "Samples%" },
	{ "percent_time", "time_ns", "Time%" },
	{ "busy", "busy_ns", "Busy" },
};

struct row_builder {
	const struct ks_kvm_kind *kind;
	const struct ks_exit_view *view;
	const struct ks_exit_lines *lines;
	bool has_names; /* false where a row sums a whole VM or vCPU */
	struct ks_row row;
};

static const struct exit_sort_key *find_sort_key(const char *name)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(sort_keys); i++)
		if (!strcmp(sort_keys[i].name, name))
			return &sort_keys[i];
	return NULL;
}

int ks_exit_sort_key_check(const char *key, struct ks_error *err)
{
	if (find_sort_key(key))
		return 0;
	return ks_fail(err, -EINVAL,
		       "there is no sort key '%s'; choose from sample, time, busy, max_t, min_t, "
		       "mean_t, p50, p99, ev_name",
		       key);
}

static void put_identity(struct row_builder *to, const struct ks_exit_line *line)
{
	if (to->view->by_vm || to->view->by_vcpu)
		ks_row_put_vm(&to->row, line->vm.label, line->vm.name, line->owner.vm_pid);
	if (to->view->by_vcpu)
		ks_row_put(&to->row, "vcpu", "vCPU", KS_ID, ks_id(line->owner.vcpu));
	if (to->has_names)
		ks_row_put(&to->row, "name", to->kind->title, KS_TEXT, ks_text(line->name));
}

static void put_perf_columns(struct row_builder *to, const struct ks_histogram *times)
{
	const struct ks_histogram *all = &to->lines->all.durations;

	ks_row_put(&to->row, "count", "Samples", KS_COUNT, ks_number(times->count));
	ks_row_put(&to->row, "count_percent", "Samples%", KS_PERCENT,
		   ks_percent(times->count, all->count));
	ks_row_put(&to->row, "time_percent", "Time%", KS_PERCENT, ks_percent(times->sum, all->sum));
	ks_row_put(&to->row, "time_ns", NULL, KS_NS, ks_number(times->sum));
	ks_row_put(&to->row, "min_ns", "Min Time", KS_NS, ks_number(times->min));
	ks_row_put(&to->row, "max_ns", "Max Time", KS_NS, ks_number(times->max));
	ks_row_put(&to->row, "mean_ns", "Avg time", KS_NS,
		   ks_number(times->sum / KS_MAX(times->count, 1)));
	ks_row_put_column(&to->row,
			  (struct ks_column){ "mean_error_percent", "", .type = KS_PERCENT,
					      .before = "( +- ", .after = " )" },
			  ks_real(ks_histogram_error_percent(times)));
}

static void put_time_split(struct row_builder *to, const struct ks_exit_tally *tally)
{
	bool split = to->view->knows_split;
	uint64_t time_ns = tally->durations.sum;
	const struct {
		const char *key, *title;
		uint64_t ns;
		bool shown;
	} parts[] = {
		{ "handling_ns", "Handling",
		  time_ns - tally->waiting_ns - tally->sleeping_ns - tally->unsplit_ns, split },
		{ "waiting_ns", "Waiting", tally->waiting_ns, split },
		{ "sleeping_ns", "Sleeping", tally->sleeping_ns, split },
		{ "unsplit_ns", "Unknown", tally->unsplit_ns, to->lines->all.unsplit_ns },
	};

	ks_row_put(&to->row, "vmm_count", NULL, KS_COUNT,
		   ks_number_if(to->view->knows_vmm, tally->vmm_count));
	if (to->lines->all.vmm_count)
		ks_row_put(&to->row, NULL, "To VMM", KS_PERCENT,
			   ks_percent(tally->vmm_count, tally->durations.count));
	for (size_t i = 0; i < KS_ARRAY_LEN(parts); i++) {
		ks_row_put(&to->row, parts[i].key, NULL, KS_NS, ks_number_if(split, parts[i].ns));
		if (parts[i].shown)
			ks_row_put(&to->row, NULL, parts[i].title, KS_PERCENT,
				   ks_percent(parts[i].ns, time_ns));
	}
}

static void put_meaning(struct row_builder *to, const struct ks_exit_line *line)
{
	enum ks_space space = to->kind->space;
	KS_SCOPED(ks_buf) text = { 0 };

	if (space == KS_SPACE_RAM) {
		uint64_t bytes = UINT64_C(1) << (line->key & 63);

		ks_row_put(&to->row, "address", NULL, KS_ADDRESS, ks_number(line->key & -bytes));
		ks_row_put(&to->row, "bytes", NULL, KS_BYTES, ks_number(bytes));
	} else if (space) {
		ks_device_map_meaning(line->devices, (struct ks_access){ space, line->key }, &text);
		ks_row_put(&to->row, "address", NULL, KS_ADDRESS,
			   ks_number_if(line->key != KS_OTHER_ACCESSES, line->key >> 1));
		ks_row_put(&to->row, "meaning", "Meaning", KS_TEXT,
			   ks_text(text.len ? ks_buf_text(&text) : NULL));
	}
}

static void put_site(struct row_builder *to, const struct ks_exit_line *line)
{
	const struct ks_exit_site *site = &line->site;
	KS_SCOPED(ks_buf) place = { 0 };
	KS_SCOPED(ks_buf) cause = { 0 };

	if (to->view->by_pid)
		ks_row_put(&to->row, "guest_pid", "Guest pid", KS_ID,
			   ks_id(site->comm ? site->guest_pid : -1));
	if (to->view->by_comm)
		ks_row_put(&to->row, "guest_comm", "Guest task", KS_TEXT, ks_text(site->comm));
	if (to->view->by_symbol) {
		ks_row_put(&to->row, "symbol", NULL, KS_TEXT, ks_text(site->symbol));
		ks_row_put(&to->row, "mode", NULL, KS_TEXT, ks_text(site->mode));
		ks_row_put(&to->row, "guest_ip", NULL, KS_ADDRESS,
			   ks_number_if(site->ip, site->ip));
		ks_row_put(&to->row, NULL, "Guest function", KS_TEXT,
			   ks_exit_site_text(site, &place));
	}
	if (to->view->by_access)
		ks_row_put(&to->row, "cause", "Cause", KS_TEXT,
			   ks_exit_access_text(line->devices, site->access, &cause));
}

static void put_flags(struct row_builder *to, const struct ks_exit_line *line)
{
	static const struct ks_column columns[] = { { "name", .type = KS_TEXT },
						    { "count", .type = KS_COUNT } };
	struct ks_table *table =
		ks_result_new_table(to->row.table->result, columns, KS_ARRAY_LEN(columns));
	KS_SCOPED(ks_buf) text = { 0 };

	for (size_t i = 0; i < KS_MAX_EXIT_FLAGS; i++) {
		if (!line->flag_counts[i])
			continue;

		const char *name = to->kind->flags[i].name;

		ks_table_add_row(table, (struct ks_cell[]){ ks_text(name),
							    ks_number(line->flag_counts[i]) });
		ks_buf_format(&text, "%s%s:%" PRIu64, text.len ? " " : "", name,
			      line->flag_counts[i]);
	}
	ks_row_put(&to->row, "flags", NULL, KS_TABLE, ks_nested(table));
	ks_row_put(&to->row, NULL, "Flags", KS_TEXT, ks_text(ks_buf_text(&text)));
}

static size_t octave_of(uint64_t value)
{
	return value ? 64 - (size_t)__builtin_clzll(value) : 0;
}

/* Makes a row for each power of two, from the shortest duration to the longest. */
static struct ks_table *histogram_table(struct ks_result *result, const struct ks_histogram *times)
{
	static const struct ks_column columns[] = {
		{ "from_ns", "From", .type = KS_NS },
		{ "to_ns", "Below", .type = KS_NS },
		{ "count", "Samples", .type = KS_COUNT },
		{ NULL, "", .type = KS_TEXT },
	};
	struct ks_table *table = ks_result_new_table(result, columns, KS_ARRAY_LEN(columns));
	struct ks_histogram_buckets buckets = ks_histogram_buckets(times);
	uint64_t counts[OCTAVES] = { 0 }, largest = 0;

	for (uint32_t i = 0; i < buckets.len; i++) {
		uint64_t *count = &counts[octave_of(ks_histogram_bucket_start(buckets.first + i))];

		*count += buckets.counts[i];
		largest = KS_MAX(largest, *count);
	}
	for (size_t i = octave_of(times->min); largest && i < OCTAVES && i <= octave_of(times->max);
	     i++) {
		uint64_t from_ns = i ? UINT64_C(1) << (i - 1) : 0;

		ks_table_add_row(table,
				 (struct ks_cell[]){
					 ks_number(from_ns),
					 ks_number(i < 64 ? UINT64_C(1) << i : UINT64_MAX),
					 ks_number(counts[i]), ks_exit_bar(counts[i], largest) });
	}
	return table;
}

static void put_line(struct row_builder *to, const struct ks_exit_line *line)
{
	const struct ks_histogram *times = &line->tally.durations;

	to->row.len = 0;
	put_identity(to, line);
	put_perf_columns(to, times);
	ks_row_put(&to->row, "p50_ns", "p50", KS_NS, ks_number(ks_histogram_percentile(times, 50)));
	ks_row_put(&to->row, "p99_ns", "p99", KS_NS, ks_number(ks_histogram_percentile(times, 99)));
	ks_row_put(&to->row, "busy_ns", to->has_names ? NULL : "Busy", KS_NS,
		   ks_number(line->busy_ns));
	put_time_split(to, &line->tally);
	if (!to->has_names)
		return;
	put_meaning(to, line);
	put_site(to, line);
	if (to->lines->any_flags)
		put_flags(to, line);
	if (to->view->histogram)
		ks_row_put(&to->row, "histogram", NULL, KS_TABLE,
			   ks_nested(histogram_table(to->row.table->result, times)));
}

static void set_priority(struct ks_table *table, const char *title, enum ks_priority priority)
{
	KS_VEC_FOR_EACH(column, &table->columns)
		if (title && column->title && !strcmp(column->title, title))
			column->priority = priority;
}

/* The columns of --by exist only where it was given. */
static void set_priorities(struct ks_table *table, const struct exit_sort_key *key)
{
	static const char *const minor[] = { "Samples%", "Min Time", "", "Flags" };
	static const char *const of_by[] = { "VM",	   "vCPU",	     "Guest pid",
					     "Guest task", "Guest function", "Cause" };

	for (size_t i = 0; i < KS_ARRAY_LEN(minor); i++)
		set_priority(table, minor[i], KS_MINOR);
	for (size_t i = 0; i < KS_ARRAY_LEN(of_by); i++)
		set_priority(table, of_by[i], KS_ASKED_FOR);
	set_priority(table, key->title, KS_ASKED_FOR);
}

static void add_rows(struct row_builder *to, struct ks_section *section)
{
	struct ks_table *rows = to->row.table = ks_section_add_table(section, "rows", NULL, 0);

	/* Even an empty table has its columns. */
	put_line(to, &(struct ks_exit_line){ 0 });
	set_priorities(rows, find_sort_key(to->view->sort_key));
	KS_VEC_FOR_EACH(line, &to->lines->list) {
		put_line(to, line);
		ks_row_end(&to->row);
	}

	const char *key = find_sort_key(to->view->sort_key)->column;
	bool by_name = !strcmp(key, "name");
	int column = ks_table_find_column(
		rows, by_name && to->kind->space == KS_SPACE_RAM ? "address" : key);

	ks_table_sort(rows, (size_t)KS_MAX(column, 0), !by_name);
}

/* Text omits nested tables, so each histogram is also added below, headed by its row's names. */
static void show_histograms(struct ks_result *result, const struct ks_table *rows)
{
	struct ks_section *section = ks_result_add_section(result, KS_AT_TOP, NULL);

	KS_VEC_FOR_EACH(row, &rows->rows) {
		struct ks_table *histogram = (*row)[rows->columns.len - 1].table;
		KS_SCOPED(ks_buf) heading = { 0 };

		for (size_t i = 0; i < rows->columns.len; i++) {
			const struct ks_column *column = &rows->columns.items[i];
			const struct ks_cell *cell = &(*row)[i];

			if (!column->title || !cell->known)
				continue;
			if (column->type == KS_TEXT && *cell->text)
				ks_buf_format(&heading, ", %s", cell->text);
			else if (column->type == KS_ID)
				ks_buf_format(&heading, ", %s %" PRId64, column->title, cell->id);
		}
		histogram->heading =
			ks_result_text(result, ks_buf_text(&heading) + KS_MIN(heading.len, 2));
		KS_VEC_PUSH(&section->tables, histogram);
	}
}

static void add_totals(struct ks_section *top, const struct ks_exit_lines *lines)
{
	const struct ks_histogram *all = &lines->all.durations, *busy = &lines->busy.durations;

	ks_section_fact(top, "count", NULL, KS_COUNT, ks_number(all->count));
	ks_section_fact(top, "time_ns", NULL, KS_NS, ks_number(all->sum));
	ks_section_fact(top, "busy_ns", NULL, KS_NS, ks_number(busy->sum));
	ks_section_footer(top, "Total Samples:%" PRIu64 ", Total events handled time:%.2fus.",
			  all->count, (double)all->sum / 1e3);
	if (busy->count < all->count)
		ks_section_footer(top, "Busy time, without idle halts:%.2fus.",
				  (double)busy->sum / 1e3);
}

static void add_heading(struct ks_section *top, const struct ks_exit_view *view,
			const struct ks_scope *scope)
{
	if (scope->vcpu >= 0)
		ks_section_heading(top, "Analyze events for pid(s) %d, VCPU %d:", scope->vm_pid,
				   scope->vcpu);
	else if (scope->vm_pid >= 0)
		ks_section_heading(top, "Analyze events for pid(s) %d:", scope->vm_pid);
	else
		ks_section_heading(top, "Analyze events for %s:", view->selection);
}

struct ks_result *ks_exit_table_scoped(const struct ks_exit_table *table,
				       const struct ks_exit_view *view,
				       const struct ks_scope *scope)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	KS_SCOPED(ks_exit_lines) lines = { 0 };
	struct ks_exit_view shown = *view;
	struct row_builder builder = { table->kind, &shown, &lines,
				       .has_names = scope->level == KS_LEVEL_ROWS };

	if (!builder.has_names) {
		shown.by_vm = true;
		shown.by_vcpu = scope->level == KS_LEVEL_VCPUS;
	}
	ks_exit_lines_gather(&lines, table, &shown, scope);
	add_heading(top, view, scope);
	ks_section_fact(top, "event", NULL, KS_TEXT, ks_text(table->kind->name));
	ks_section_fact(top, "lost_events", NULL, KS_COUNT, ks_number(view->lost_events));
	add_totals(top, &lines);
	add_rows(&builder, top);
	if (view->histogram && builder.has_names)
		show_histograms(result, builder.row.table);
	return result;
}
