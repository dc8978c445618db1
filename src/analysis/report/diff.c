#include "analysis/report/diff.h"

#include <math.h>

#include "base/text.h"
#include "machine/model/filter.h"

#define EVENT_MODIFIERS "ukhpPGHISDWeb"

/* One input's part of a row. */
struct share {
	bool present;
	uint64_t samples, period;
	double percent;
};

struct row {
	const struct ks_cell *cells; /* from the first report that had this row */
	double rank;
	size_t arrival;
	struct share shares[];
};

/* The comparison of one event. */
struct join {
	const struct ks_diff_options *options;
	struct ks_result *result;
	size_t input_count;
	bool across_sides;	       /* a host is compared with guests */
	struct ks_map duplicate_names; /* names that several VMs of one input have */

	const struct ks_table *model; /* any report's table, for its columns */
	struct ks_interner identities;
	KS_VEC(struct row *) rows;
};

static const struct method {
	const char *name;
	struct ks_column column;
} methods[] = {
	[KS_DIFF_DELTA_ABS] = { "delta-abs",
				{ "delta", "Delta Abs", KS_PERCENT, .with_sign = true } },
	[KS_DIFF_DELTA] = { "delta", { "delta", "Delta", KS_PERCENT, .with_sign = true } },
	[KS_DIFF_RATIO] = { "ratio", { "ratio", "Ratio", KS_REAL, .decimals = 6 } },
	[KS_DIFF_WEIGHTED] = { "wdiff:", { "weighted_diff", "Weighted diff", .type = KS_ID } },
};

static bool parse_weights(const char *text, uint64_t *weights)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	char *second = copy;
	const char *first = strsep(&second, ",");

	return second && ks_parse_u64(first, 10, &weights[0]) &&
	       ks_parse_u64(second, 10, &weights[1]);
}

int ks_diff_formula_parse(void *out, const char *text, struct ks_error *err)
{
	struct ks_diff_formula *formula = out;
	const char *weighted = methods[KS_DIFF_WEIGHTED].name;

	for (formula->method = 0; formula->method < KS_DIFF_WEIGHTED; formula->method++)
		if (!strcmp(text, methods[formula->method].name))
			return 0;
	if (ks_starts_with(text, weighted) &&
	    parse_weights(text + strlen(weighted), formula->weights))
		return 0;
	return ks_fail(
		err, -EINVAL,
		"'%s' is not supported; use compare by delta, delta-abs, ratio or wdiff:W1,W2",
		text);
}

void ks_diff_input_fill(struct ks_diff_input *input, const struct ks_profile *profile,
			const struct ks_report_options *options)
{
	KS_VEC_FOR_EACH(entry, ks_profile_entries(profile)) {
		input->has_guest |= options->guest && entry->ctx->guest;
		input->has_host |= options->host && !entry->ctx->guest;
	}
	input->report = ks_report_result(profile, options, KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
}

static bool has_key(const struct ks_column *column, const char *key)
{
	return !ks_text_compare(column->key, key);
}

static void find_duplicate_names(struct join *join, const struct ks_table *table)
{
	int vm = ks_table_find_column(table, "vm"), pid = ks_table_find_column(table, "vm_pid");
	KS_SCOPED(ks_map) first_rows = { 0 };

	KS_VEC_FOR_EACH(cells, &table->rows) {
		if (vm < 0 || !(*cells)[vm].known)
			continue;

		uintptr_t name = (uintptr_t)ks_result_text(join->result, (*cells)[vm].text);
		const struct ks_cell *first = ks_map_get(&first_rows, name);

		if (!first)
			ks_map_put(&first_rows, name, *cells);
		else if (first[pid].id != (*cells)[pid].id)
			ks_map_put(&join->duplicate_names, name, join);
	}
}

/* A restarted VM has another pid, so the pid is compared only where the name is ambiguous. */
static struct ks_cell vm_cell(const struct join *join, const struct ks_column *column,
			      const struct ks_cell *cells)
{
	int vm = ks_table_find_column(join->model, "vm");
	struct ks_cell name = cells[vm], pid = cells[ks_table_find_column(join->model, "vm_pid")];
	bool is_duplicate =
		name.known && ks_map_get(&join->duplicate_names,
					 (uintptr_t)ks_result_text(join->result, name.text));

	if (column->key)
		return is_duplicate ? pid : ks_unknown();
	return is_duplicate ? ks_text(ks_arena_format(&join->result->arena, "%s:%d", name.text,
						      (int)pid.id))
			    : name;
}

static struct ks_cell shown_cell(const struct join *join, const struct ks_cell *cells, size_t index)
{
	const struct ks_column *column = &join->model->columns.items[index];
	struct ks_cell cell = cells[index];

	if (has_key(column, "vm_pid") || !ks_text_compare(column->title, "VM"))
		return vm_cell(join, column, cells);
	return cell.known && has_key(column, "dso") ? ks_text(ks_dso_name_without_vm(cell.text))
						    : cell;
}

static bool is_shown(const struct join *join, const struct ks_column *column)
{
	return ks_column_names_row(column) &&
	       (join->duplicate_names.len || !has_key(column, "vm_pid"));
}

static const char *text_to_match(const struct join *join, const struct ks_column *column,
				 const char *text)
{
	if (join->across_sides && has_key(column, "mode"))
		return strchr(text, '-') ?: text;
	if (join->across_sides && has_key(column, "dso") && ks_ends_with(text, "kernel.kallsyms]"))
		return "[kernel.kallsyms]";
	return text;
}

static struct row *find_row(struct join *join, const struct ks_cell *cells)
{
	KS_SCOPED(ks_buf) identity = { 0 };

	for (size_t i = 0; i < join->model->columns.len; i++) {
		const struct ks_column *column = &join->model->columns.items[i];

		if (!column->key || !is_shown(join, column))
			continue;

		struct ks_cell cell = shown_cell(join, cells, i);

		ks_buf_u8(&identity, cell.known);
		if (cell.known && column->type == KS_TEXT)
			ks_buf_string(&identity, text_to_match(join, column, cell.text));
		else if (cell.known)
			ks_buf_u64(&identity, cell.number);
	}

	uint32_t number = ks_intern(&join->identities, identity.items, identity.len);

	if (number == join->rows.len) {
		struct row *row =
			ks_arena_alloc(&join->result->arena,
				       sizeof(*row) + join->input_count * sizeof(*row->shares));

		row->cells = cells;
		row->arrival = number;
		KS_VEC_PUSH(&join->rows, row);
	}
	return join->rows.items[number];
}

static void add_input(struct join *join, size_t input, const struct ks_table *table)
{
	int samples = ks_table_find_column(table, "samples"),
	    period = ks_table_find_column(table, "period"),
	    percent = ks_table_find_column(table, "percent");

	KS_VEC_FOR_EACH(cells, &table->rows) {
		struct share *share = &find_row(join, *cells)->shares[input];

		share->present = true;
		share->samples += (*cells)[samples].number;
		share->period += (*cells)[period].number;
		share->percent += (*cells)[percent].real;
	}
}

static struct ks_cell change(const struct ks_diff_formula *formula, enum ks_diff_method method,
			     const struct row *row, size_t input)
{
	const struct share *before = &row->shares[0], *after = &row->shares[input];

	if (method == KS_DIFF_RATIO)
		return before->period ? ks_real((double)after->period / (double)before->period)
				      : ks_unknown();
	if (method == KS_DIFF_WEIGHTED)
		return ks_number(after->period * formula->weights[1] -
				 before->period * formula->weights[0]);
	return ks_real(after->percent - before->percent);
}

static double rank_of(const struct ks_diff_options *options, const struct row *row)
{
	enum ks_diff_method method = options->formula.method;
	struct ks_cell cell = change(&options->formula, method, row, options->order);

	if (!options->order)
		return row->shares[0].percent;
	if (!cell.known)
		return -INFINITY;
	if (method == KS_DIFF_WEIGHTED)
		return (double)cell.id;
	return method == KS_DIFF_DELTA_ABS ? fabs(cell.real) : cell.real;
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;

	return KS_COMPARE(b->rank, a->rank) ?: KS_COMPARE(a->arrival, b->arrival);
}

/* The baseline's keys start with "baseline_". From the third input on, keys end in its number. */
static void add_column(struct ks_table *table, size_t input, struct ks_column column, bool in_text)
{
	struct ks_arena *arena = &table->result->arena;

	if (input != 1)
		column.key = input ? ks_arena_format(arena, "%s_%zu", column.key, input)
				   : ks_arena_format(arena, "baseline_%s", column.key);
	if (!in_text)
		column.title = NULL;
	else if (input > 1)
		column.title = ks_arena_format(arena, "%s/%zu", column.title, input);
	column.if_unknown = "";
	ks_table_add_column(table, column);
}

/* JSON always has the delta and the ratio. */
static bool has_method(const struct ks_diff_options *options, enum ks_diff_method method)
{
	enum ks_diff_method chosen = options->formula.method;

	return method == chosen || method == KS_DIFF_RATIO ||
	       (method == KS_DIFF_DELTA && chosen != KS_DIFF_DELTA_ABS);
}

static void add_columns(const struct join *join, struct ks_table *table)
{
	const struct ks_diff_options *options = join->options;

	for (size_t input = 0; input < join->input_count; input++) {
		add_column(table, input,
			   (struct ks_column){ "percent", "Baseline", .type = KS_PERCENT }, !input);
		for (enum ks_diff_method method = 0; input && method < KS_ARRAY_LEN(methods);
		     method++)
			if (has_method(options, method))
				add_column(table, input, methods[method].column,
					   method == options->formula.method);
		add_column(table, input, (struct ks_column){ "samples", .type = KS_COUNT }, false);
		add_column(table, input,
			   (struct ks_column){ "period", input ? "Period" : "Base period",
					       .type = KS_COUNT },
			   options->show_period);
	}
	KS_VEC_FOR_EACH(column, &join->model->columns)
		if (is_shown(join, column))
			ks_table_add_column(table, *column);
}

static void add_row(const struct join *join, struct ks_table *table, const struct row *row)
{
	KS_AUTO_FREE struct ks_cell *cells = ks_calloc(table->columns.len, sizeof(*cells));
	struct ks_cell *cell = cells;

	for (size_t input = 0; input < join->input_count; input++) {
		const struct share *share = &row->shares[input];

		*cell++ = share->present ? ks_real(share->percent) : ks_unknown();
		for (enum ks_diff_method method = 0; input && method < KS_ARRAY_LEN(methods);
		     method++)
			if (has_method(join->options, method))
				*cell++ = change(&join->options->formula, method, row, input);
		*cell++ = ks_number(share->samples);
		*cell++ = ks_number(share->period);
	}
	for (size_t i = 0; i < join->model->columns.len; i++)
		if (is_shown(join, &join->model->columns.items[i]))
			*cell++ = shown_cell(join, row->cells, i);
	ks_table_add_row(table, cells);
}

/* A report has a section for each event, whose first fact is the event's name. */
static const char *event_of(const struct ks_section *section)
{
	return section->facts.items[0].cell.text;
}

static bool has_rows(const struct ks_section *section)
{
	return section->tables.len && section->tables.items[0]->rows.len;
}

/* Modifiers are ignored, so that a host's "cycles:H" matches a guest's "cycles:G". */
static size_t length_without_modifiers(const char *event)
{
	const char *colon = strrchr(event, ':');

	return colon && !colon[1 + strspn(colon + 1, EVENT_MODIFIERS)] ? (size_t)(colon - event)
								       : strlen(event);
}

static const struct ks_section *find_event(const struct ks_result *report, const char *event)
{
	const struct ks_section *alike = NULL;
	size_t len = length_without_modifiers(event);

	KS_VEC_FOR_EACH(section, &report->sections) {
		if (!has_rows(*section))
			continue;

		const char *name = event_of(*section);

		if (!strcmp(name, event))
			return *section;
		if (!alike && length_without_modifiers(name) == len && !strncmp(name, event, len))
			alike = *section;
	}
	return alike;
}

static const struct ks_section *only_event(const struct ks_result *report)
{
	const struct ks_section *found = NULL;
	size_t count = 0;

	KS_VEC_FOR_EACH(section, &report->sections) {
		found = has_rows(*section) ? *section : found;
		count += has_rows(*section);
	}
	return count == 1 ? found : NULL;
}

static const struct ks_section *find_matching_event(const struct ks_diff_input *input,
						    const struct ks_section *baseline,
						    struct ks_notes *notes)
{
	const char *event = event_of(baseline);
	const struct ks_section *match = find_event(input->report, event);

	if (match)
		return match;
	match = only_event(baseline->result) ? only_event(input->report) : NULL;
	if (match)
		ks_warn(notes,
			"%s is compared with %s of %s: their shares may be comparable, but their "
			"counts are not",
			event, event_of(match), input->name);
	else
		ks_warn(notes, "%s has no samples of %s that match the selection", input->name,
			event);
	return match;
}

static void compare_event(struct join join, const struct ks_diff_input *inputs,
			  const struct ks_section *baseline, struct ks_notes *notes)
{
	struct ks_section *section = ks_result_add_section(join.result, KS_IN_LIST, "events");
	struct ks_table *table = ks_section_add_table(section, "rows", NULL, 0);

	ks_section_fact(section, "name", NULL, KS_TEXT, ks_text(event_of(baseline)));
	ks_section_heading(section, "# Event '%s'", event_of(baseline));
	join.model = baseline->tables.items[0];
	for (size_t input = 0; input < join.input_count; input++) {
		const struct ks_section *match =
			input ? find_matching_event(&inputs[input], baseline, notes) : baseline;

		if (match)
			add_input(&join, input, match->tables.items[0]);
	}
	KS_VEC_FOR_EACH(row, &join.rows)
		(*row)->rank = rank_of(join.options, *row);
	KS_VEC_SORT(&join.rows, compare_rows);

	table->titles_as_comment = true;
	table->separator = join.options->separator;
	add_columns(&join, table);
	KS_VEC_FOR_EACH(row, &join.rows)
		if ((*row)->shares[0].present || !join.options->baseline_only)
			add_row(&join, table, *row);
	ks_interner_fini(&join.identities);
	free(join.rows.items);
}

static bool is_across_sides(const struct ks_diff_input *inputs, size_t count)
{
	bool host = false, guest = false;

	for (const struct ks_diff_input *input = inputs; input < inputs + count; input++) {
		if (input->has_host && input->has_guest)
			return false;
		host |= input->has_host;
		guest |= input->has_guest;
	}
	return host && guest;
}

struct ks_result *ks_diff_result(const struct ks_diff_input *inputs, size_t count,
				 const struct ks_diff_options *options, struct ks_notes *notes)
{
	static const struct ks_column file_column = { "name", .type = KS_TEXT };
	struct join join = { options, ks_result_new(), count,
			     .across_sides = is_across_sides(inputs, count) };
	struct ks_section *top = ks_result_top(join.result);

	ks_section_heading(top, "# Baseline: %s", inputs->name);
	for (size_t i = 1; i < count; i++)
		ks_section_heading(top, "# Compared: %s", inputs[i].name);
	if (join.across_sides)
		ks_section_heading(top,
				   "# Functions of the host and of a guest are matched by name");
	for (size_t i = 0; i < count; i++)
		KS_VEC_FOR_EACH(section, &inputs[i].report->sections)
			if (has_rows(*section))
				find_duplicate_names(&join, (*section)->tables.items[0]);
	KS_VEC_FOR_EACH(section, &inputs->report->sections)
		if (has_rows(*section))
			compare_event(join, inputs, *section, notes);
	ks_map_fini(&join.duplicate_names);
	if (join.result->sections.len == 1)
		ks_warn(notes, "%s has no samples that match the selection, so nothing is compared",
			inputs->name);

	struct ks_table *files = ks_section_add_table(
		ks_result_add_section(join.result, KS_AT_TOP, NULL), "files", &file_column, 1);

	files->not_in_text = true;
	for (size_t i = 0; i < count; i++)
		ks_table_add_row(files, (struct ks_cell[]){ ks_text(inputs[i].name) });
	return join.result;
}
