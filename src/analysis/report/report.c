#include "analysis/report/report.h"

#include <assert.h>
#include <inttypes.h>

#include "analysis/profile/off_cpu.h"
#include "analysis/report/process_names.h"
#include "analysis/report/report_rows.h"
#include "base/text.h"
#include "perfdata/read/aux_gaps.h"

#define USUAL_THRESHOLD 0.5
#define WIDEST_KEYS "vm,comm,guest-comm,dso,sym"

static const struct ks_bar_part mode_parts[] = {
	{ "guest user", 'u', KS_GREEN },
	{ "guest kernel", 'g', KS_CYAN },
	{ "host kernel", 'k', KS_RED },
	{ "host user", '.', KS_YELLOW },
};

static const enum ks_mode modes_in_bar[] = { KS_MODE_GUEST_USER, KS_MODE_GUEST_KERNEL,
					     KS_MODE_HOST_KERNEL, KS_MODE_HOST_USER };

int ks_report_check(const struct ks_report_options *options, struct ks_error *err)
{
	KS_SCOPED(ks_report_layout) layout = { 0 };

	return ks_report_layout_make(&layout, options, WIDEST_KEYS, false, err);
}

static void make_layout(struct ks_report_layout *layout, const struct ks_report_options *options,
			const char *default_keys, bool children)
{
	int ret = ks_report_layout_make(layout, options, default_keys, children, NULL);

	assert(!ret);
}

static bool any_event_samples(const struct ks_session *session, uint64_t field)
{
	KS_VEC_FOR_EACH(attr, &session->header->attrs.list)
		if ((*attr)->perf.sample_type & field && !ks_attr_is_dummy(*attr))
			return true;
	return false;
}

static bool uses_stacks(const struct ks_report_options *options, const struct ks_session *session)
{
	return !(options->no_children && options->graph.off) &&
	       (options->off_cpu || any_event_samples(session, PERF_SAMPLE_CALLCHAIN));
}

unsigned int ks_report_details(const struct ks_report_options *options,
			       const struct ks_session *session)
{
	KS_SCOPED(ks_report_layout) layout = { 0 };

	make_layout(&layout, options, WIDEST_KEYS, false);
	return layout.details | (uses_stacks(options, session) ? KS_BY_STACK | KS_BY_PLACE : 0);
}

static bool describes_a_guest(const struct ks_machines *machines)
{
	KS_VEC_FOR_EACH(vm, &machines->all)
		if (*vm != machines->host && ((*vm)->kernel.described || (*vm)->ran_high_addresses))
			return true;
	return false;
}

static void settle_sides(const struct ks_profile *profile, struct ks_report_options *options,
			 bool host_if_no_guest)
{
	const struct ks_session *session = ks_profile_session(profile);
	const struct ks_filter *filter = ks_profile_filter(profile);
	struct ks_notes *notes = session->notes;
	uint64_t host = 0, guest = 0;

	KS_VEC_FOR_EACH(entry, ks_profile_entries(profile))
		*(entry->ctx->guest ? &guest : &host) += entry->samples;

	/* The side that is shown must not depend on whether a filter happens to match a guest. */
	if (ks_filter_selects_samples(filter) && describes_a_guest(session->machines))
		host_if_no_guest = false;
	if (ks_recording_has_aux_trace(session->recording))
		ks_warn(notes, KS_AUX_IS_NOT_DECODED);
	if (!ks_recording_stats(session->recording)->records[PERF_RECORD_SAMPLE]) {
		if (!ks_recording_has_aux_trace(session->recording))
			ks_warn(notes, "the recording holds no samples; record longer, or while a "
				       "VM is busy");
	} else if (!host && !guest) {
		ks_filter_note_no_match(filter, session->machines);
	} else if (!guest && host_if_no_guest) {
		ks_warn(notes,
			"there are no guest samples, so the host's are shown, as with --host");
		options->host = true;
	} else if (!guest && !options->host) {
		ks_warn(notes, "there are no guest samples; add --host to see the host's %" PRIu64,
			host);
	} else if (!host && !options->guest) {
		ks_warn(notes, "there are no host samples; add --guest to see the guests' %" PRIu64,
			guest);
	} else if (host && !options->host) {
		ks_detail(notes, "%" PRIu64 " samples of the host are left out; --host shows them",
			  host);
	}
}

void ks_report_settle(const struct ks_profile *profile, struct ks_report_options *options,
		      bool host_if_no_guest)
{
	const struct ks_session *session = ks_profile_session(profile);

	settle_sides(profile, options, host_if_no_guest);
	if (options->graph.given && !options->graph.off && !uses_stacks(options, session))
		ks_warn(session->notes, "the recording holds no call chains; record with -g");
}

/*
 * A VM has one row for each function, whichever vCPUs and tasks ran it. Outside VMs, each command
 * keeps its own rows, as in perf.
 */
static const char *brief_keys(bool with_vm, bool any_host, bool any_guest_task)
{
	const char *keys = any_host	    ? "vm,brief-comm,brief-dso,sym"
			   : any_guest_task ? "vm,brief-guest-comm,brief-dso,sym"
					    : "vm,brief-dso,sym";

	return with_vm ? keys : keys + strlen("vm,");
}

static const char *default_keys(const struct ks_report_rows *rows)
{
	const struct ks_report_options *options = rows->options;
	bool any_vm = false, any_host = false, any_guest_task = false, pid_was_reused = false;

	if (rows->scope.level == KS_LEVEL_PROCESSES)
		return "vm,guest-pid,brief-guest-comm";
	KS_VEC_FOR_EACH(entry, ks_profile_entries(rows->functions.profile)) {
		const struct ks_machine *vm = ks_exec_context_vm(entry->ctx);

		any_vm |= vm != NULL;
		pid_was_reused |= vm && vm->pid == rows->scope.vm_pid && ks_machine_pid_reuses(vm);
		any_guest_task |= entry->ctx->guest_comm && ks_report_rows_show(rows, entry->ctx);
		any_host |= !entry->ctx->guest && ks_report_rows_show(rows, entry->ctx);
	}

	bool with_vm = any_vm && (rows->scope.vm_pid < 0 || pid_was_reused);

	if (options->off_cpu)
		return with_vm ? "vm,guest-comm,sym" : "guest-comm,sym";
	if (any_vm && options->is_for_people && !options->sort && !options->fields &&
	    !options->separator)
		return brief_keys(with_vm, any_host, any_guest_task);
	if (with_vm)
		return any_guest_task ? WIDEST_KEYS : "vm,comm,dso,sym";
	return any_guest_task ? "comm,guest-comm,dso,sym" : "comm,dso,sym";
}

/* A row with copies of its sort keys, so that sorting follows no pointer. */
struct ranked_row {
	uint64_t weight, period, rank;
	struct ks_report_row *row;
};

static int compare_ranked(const void *left, const void *right)
{
	const struct ranked_row *a = left, *b = right;

	if (a->weight != b->weight)
		return KS_COMPARE(b->weight, a->weight);
	return KS_COMPARE(b->period, a->period) ?: KS_COMPARE(a->rank, b->rank);
}

/* Puts the rows to show at the start of @event's, in order, and returns their number. */
static size_t rank_rows(const struct ks_report_rows *rows, const struct ks_event_rows *event)
{
	KS_AUTO_FREE struct ranked_row *ranked = ks_calloc(event->rows.len, sizeof(*ranked));
	size_t count = 0;

	KS_VEC_FOR_EACH(item, &event->rows) {
		struct ks_report_row *row = *item;

		if (ks_report_row_percent(rows, event, row) < rows->options->percent_limit)
			continue;
		*item = event->rows.items[count];
		ranked[count++] = (struct ranked_row){
			row->sums[rows->layout->order_by], row->sums[KS_SUM_PERIOD],
			ks_key_of_pair(rows->ctx_ranks[row->ctx], rows->code_ranks[row->code]), row
		};
	}
	qsort(ranked, count, sizeof(*ranked), compare_ranked);
	for (size_t i = 0; i < count; i++)
		event->rows.items[i] = ranked[i].row;
	return KS_MIN(count, rows->options->max_rows ?: count);
}

static struct ks_cell bar_of_modes(struct ks_result *result, const struct ks_report_row *row)
{
	uint64_t amounts[KS_ARRAY_LEN(mode_parts)];

	for (size_t i = 0; i < KS_ARRAY_LEN(amounts); i++)
		amounts[i] = row->sums[KS_SUM_OF_MODE + modes_in_bar[i]];
	return ks_bar(result, mode_parts, amounts, KS_ARRAY_LEN(amounts));
}

static void add_row(struct ks_table *table, const struct ks_report_rows *rows,
		    const struct ks_event_rows *event, const struct ks_report_row *row)
{
	const struct ks_report_layout *layout = rows->layout;
	const struct ks_cell *ctx = ks_key_group_cells(&layout->ctx, row->ctx),
			     *code = ks_key_group_cells(&layout->code, row->code);
	struct ks_cell *cell = ks_table_add_blank_row(table);

	KS_VEC_FOR_EACH(column, &layout->columns) {
		if (column->source == KS_FROM_TASKS)
			*cell++ = ks_row_tasks_cell(&row->extras->tasks, table->result);
		else if (column->source != KS_FROM_SUM)
			*cell++ = (column->source == KS_FROM_CONTEXT ? ctx : code)[column->index];
		else if (column->column.type == KS_PERCENT)
			*cell++ = ks_percent(row->sums[column->index], event->total_period);
		else if (column->column.type == KS_REAL)
			*cell++ = ks_real((double)row->sums[column->index] / KS_NS_PER_S);
		else
			*cell++ = ks_number(row->sums[column->index]);
	}
	if (rows->options->show_bar)
		*cell++ = bar_of_modes(table->result, row);
	if (rows->graphs)
		*cell = ks_tree(row->extras->graph);
}

static void add_table(struct ks_section *section, const struct ks_report_rows *rows,
		      const struct ks_event_rows *event)
{
	struct ks_table *table = ks_section_add_table(section, "rows", NULL, 0);
	size_t count = rank_rows(rows, event);

	table->titles_as_comment = true;
	table->separator = rows->options->separator;
	KS_VEC_FOR_EACH(column, &rows->layout->columns)
		ks_table_add_column(table, column->column);
	if (rows->options->show_bar)
		ks_table_add_column(table, (struct ks_column){ NULL, "Modes", .type = KS_BAR,
							       .priority = KS_MINOR });
	if (rows->graphs) {
		/* Graphs are large, so JSON has them only where they were asked for. */
		ks_table_add_column(table,
				    (struct ks_column){ rows->graph.given ? "call_graph" : NULL,
							"Call graph", .type = KS_TREE });
		ks_report_rows_build_graphs(rows, event, count);
	}
	for (size_t i = 0; i < count; i++)
		add_row(table, rows, event, event->rows.items[i]);
}

/* perf's percentages are of all samples, whichever side it shows. */
static void explain_percentages(struct ks_section *section, const struct ks_report_options *options,
				const struct ks_event_rows *event)
{
	if (event->other_side && event->total_period)
		ks_section_heading(
			section,
			"# Percentages are of the %s samples alone; %s adds the %s %" PRIu64,
			options->guest ? "guests'" : "host's",
			options->guest ? "--host" : "--guest",
			options->guest ? "host's" : "guests'", event->other_side);
	if (event->total_period != event->period)
		ks_section_heading(section,
				   "# Percentages are of the count before filters: %" PRIu64,
				   event->total_period);
}

static void add_heading(struct ks_section *section, const struct ks_report_options *options,
			const struct ks_event_rows *event, const struct ks_attr *attr)
{
	static const char *const waits[KS_WAIT_KINDS] = {
		[KS_WAIT_BLOCKED] = "Blocked, in uninterruptible sleep",
		[KS_WAIT_SLEEPING] = "Sleeping, between runs",
		[KS_WAIT_IDLE] = "Idle, asleep since before the recording",
	};

	if (options->off_cpu) {
		ks_section_heading(
			section, "# %s: %.2f s of all tasks together, from %" PRIu64 " samples",
			waits[attr->index], (double)event->period / KS_NS_PER_S, event->samples);
		return;
	}
	ks_section_heading(section, "# Samples: %" PRIu64 " of event '%s'", event->samples,
			   attr->name);
	ks_section_heading(section, "# Event count (approx.): %" PRIu64, event->period);
}

static void add_section(const struct ks_report_rows *rows, const struct ks_attr *attr,
			bool only_data)
{
	const struct ks_event_rows *event = &rows->events.items[attr->index];
	const struct ks_report_functions *functions = &rows->functions;
	struct ks_section *section = ks_result_add_section(functions->result, KS_IN_LIST, "events");
	bool knows_cuts =
		rows->cuts.profile ||
		!(rows->options->off_cpu ||
		  any_event_samples(ks_profile_session(functions->profile), PERF_SAMPLE_CALLCHAIN));

	ks_section_fact(section, "name", NULL, KS_TEXT, ks_text(attr->name));
	ks_section_fact(section, "samples", NULL, KS_COUNT, ks_number(event->samples));
	ks_section_fact(section, "period", NULL, KS_COUNT, ks_number(event->period));
	ks_section_fact(section, "total_period", NULL, KS_COUNT, ks_number(event->total_period));
	ks_section_fact(section, "unnamed_samples", NULL, KS_COUNT,
			ks_number_if(functions->with_names, event->unnamed));
	ks_section_fact(section, "cut_stacks", NULL, KS_COUNT,
			ks_number_if(knows_cuts, event->cut));
	ks_section_fact(section, "other_side_samples", NULL, KS_COUNT,
			ks_number(event->other_side));
	add_heading(section, rows->options, event, attr);
	explain_percentages(section, rows->options, event);
	if (functions->with_names && event->unnamed)
		ks_section_heading(section, "# Samples with no name: %" PRIu64 " (-v says why)",
				   event->unnamed);
	if (event->cut)
		ks_section_heading(section,
				   "# Cut stacks: %" PRIu64
				   " (%.1f%%) lack their outer frames, so callers' shares are too "
				   "low; graphs mark them " KS_CUT_FRAME,
				   event->cut, ks_percent_of(event->cut, event->samples));
	add_table(section, rows, event);
	if (rows->scope.level == KS_LEVEL_PROCESSES)
		ks_name_processes(section->tables.items[0], rows, attr);
	if (only_data) {
		section->heading.len = 0;
		section->tables.items[0]->not_in_text = true;
	}
}

static void tabulate(const struct ks_report_rows *rows)
{
	const struct ks_session *session = ks_profile_session(rows->functions.profile);
	const struct ks_attrs *attrs = &session->header->attrs;
	bool filtered_out = false, any_row = false;

	KS_VEC_FOR_EACH(event, &rows->events) {
		filtered_out |= event->filtered_out;
		any_row |= event->rows.len;
	}
	/* That no task was blocked is worth a line. */
	for (enum ks_wait_kind kind = 0; kind < KS_WAIT_KINDS; kind++)
		if (rows->options->off_cpu & KS_WAIT_BIT(kind))
			add_section(rows, ks_off_cpu_event(kind), false);
	for (size_t i = 0; !rows->options->off_cpu && i < attrs->list.len; i++) {
		const struct ks_attr *attr = attrs->list.items[i];
		const struct ks_event_rows *event = &rows->events.items[attr->index];
		/* Text has no empty table, unless there is no other. JSON lists every event. */
		bool only_data = !event->rows.len && (any_row || attr->index);

		if (event->rows.len || !ks_attr_is_dummy(attr) || attrs->list.len == 1)
			add_section(rows, attr, only_data);
	}
	if (filtered_out && !any_row)
		ks_warn(session->notes, "no sample has such a command, dso or symbol; a report "
					"without that filter lists the names");
}

/* The upper levels have a row for each VM, vCPU or process, and tell in which modes it ran. */
static struct ks_report_options options_at(const struct ks_report_options *options,
					   enum ks_level level)
{
	if (level == KS_LEVEL_ROWS)
		return *options;
	return (struct ks_report_options){
		.sort = level == KS_LEVEL_VMS	  ? "vm"
			: level == KS_LEVEL_VCPUS ? "vm,vcpu"
						  : NULL,
		.host = options->host,
		.guest = options->guest,
		.show_samples = true,
		.show_bar = true,
		.relative = options->relative,
		.no_children = true,
		.off_cpu = options->off_cpu,
		.graph.off = true,
	};
}

static struct ks_graph_options settle_graph(const struct ks_report_options *options, bool children)
{
	struct ks_graph_options graph = options->graph;

	if (graph.order == KS_USUAL_ORDER)
		graph.order = children ? KS_CALLER_FIRST : KS_CALLEE_FIRST;
	if (!graph.threshold_given)
		graph.threshold =
			options->percent_limit > 0 ? options->percent_limit : USUAL_THRESHOLD;
	return graph;
}

/* @spent is @profile if its entries may be freed once they are summed, and otherwise NULL. */
static struct ks_result *make_result(const struct ks_profile *profile, struct ks_profile *spent,
				     const struct ks_report_options *options, struct ks_scope scope)
{
	const struct ks_report_options wanted = options_at(options, scope.level);
	bool stacks = uses_stacks(&wanted, ks_profile_session(profile));
	KS_SCOPED(ks_report_layout) layout = { 0 };
	KS_SCOPED(ks_report_rows)
	rows = {
		.options = &wanted,
		.layout = &layout,
		.functions = { profile, ks_result_new(), .keys = &layout.code },
		.scope = scope,
		.children = stacks && !wanted.no_children,
		.graphs = stacks && !wanted.graph.off,
		.cuts.profile = stacks ? profile : NULL,
		.graph = settle_graph(&wanted, !wanted.no_children),
	};

	make_layout(&layout, &wanted, default_keys(&rows), rows.children);
	rows.functions.with_labels = rows.graphs;
	rows.functions.by_address = rows.graphs && wanted.graph.by_address;
	rows.functions.with_names = layout.details & KS_BY_PLACE || rows.graphs ||
				    ks_filter_selects_code(ks_profile_filter(profile));
	if (rows.functions.with_names || stacks)
		ks_profile_load_symbols(profile, wanted.host, wanted.guest);
	ks_report_rows_sum(&rows);
	if (spent)
		ks_profile_drop_entries(spent);
	tabulate(&rows);
	return rows.functions.result;
}

struct ks_result *ks_report_result(const struct ks_profile *profile,
				   const struct ks_report_options *options, struct ks_scope scope)
{
	return make_result(profile, NULL, options, scope);
}

struct ks_result *ks_report_last_result(struct ks_profile *profile,
					const struct ks_report_options *options)
{
	return make_result(profile, profile, options, KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
}

static struct ks_cell fact_of(const struct ks_section *section, const char *key)
{
	KS_VEC_FOR_EACH(fact, &section->facts)
		if (!ks_text_compare(fact->column.key, key))
			return fact->cell;
	return ks_unknown();
}

void ks_report_note_cut_stacks(const struct ks_result *result, struct ks_notes *notes)
{
	KS_VEC_FOR_EACH(section, &result->sections) {
		uint64_t cut = fact_of(*section, "cut_stacks").number;

		if (cut)
			ks_warn(notes,
				"%.1f%% of the stacks of %s end before their outermost frame, so "
				"the callers' shares are too low",
				ks_percent_of(cut, fact_of(*section, "samples").number),
				fact_of(*section, "name").text);
	}
}
