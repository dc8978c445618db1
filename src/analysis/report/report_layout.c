#include "analysis/report/report_layout.h"

#include "base/text.h"

/* A column of sums. Those with a name can be chosen as perf's are; the others are for JSON. */
static const struct measure {
	const char *name;
	enum ks_sum sum;
	struct ks_column column;
} measures[] = {
	{ "overhead_children",
	  KS_SUM_CHILDREN_PERIOD,
	  { "children_percent", "Children", .type = KS_PERCENT } },
	{ "overhead", KS_SUM_PERIOD, { "percent", "Overhead", .type = KS_PERCENT } },
	{ "overhead_sys",
	  KS_SUM_OF_MODE + KS_MODE_HOST_KERNEL,
	  { "host_kernel_percent", "sys", .type = KS_PERCENT } },
	{ "overhead_us",
	  KS_SUM_OF_MODE + KS_MODE_HOST_USER,
	  { "host_user_percent", "usr", .type = KS_PERCENT } },
	{ "overhead_guest_sys",
	  KS_SUM_OF_MODE + KS_MODE_GUEST_KERNEL,
	  { "guest_kernel_percent", "guest sys", .type = KS_PERCENT } },
	{ "overhead_guest_us",
	  KS_SUM_OF_MODE + KS_MODE_GUEST_USER,
	  { "guest_user_percent", "guest usr", .type = KS_PERCENT } },
	{ "sample", KS_SUM_SAMPLES, { "samples", "Samples", .type = KS_COUNT } },
	{ "period", KS_SUM_PERIOD, { "period", "Period", .type = KS_COUNT } },
	{ NULL, KS_SUM_CHILDREN_SAMPLES, { "children_samples", .type = KS_COUNT } },
	{ NULL, KS_SUM_CHILDREN_PERIOD, { "children_period", .type = KS_COUNT } },
};

static const struct measure seconds_asleep = {
	"seconds", KS_SUM_PERIOD, { "seconds", "Time", .type = KS_REAL, .after = "s" }
};

struct layout_builder {
	struct ks_report_layout *layout;
	bool children, ordered, takes_brief_keys;
	uint32_t keys_seen; /* a bit for each index in ks_sort_keys[] */
};

void ks_report_layout_fini(struct ks_report_layout *layout)
{
	free(layout->columns.items);
	ks_key_group_fini(&layout->ctx);
	ks_key_group_fini(&layout->code);
}

static bool has_column(const struct ks_report_layout *layout, const char *key)
{
	KS_VEC_FOR_EACH(present, &layout->columns)
		if (!ks_text_compare(present->column.key, key))
			return true;
	return false;
}

static void add_measure(struct layout_builder *builder, const struct measure *measure, bool in_text)
{
	struct ks_report_layout *layout = builder->layout;
	struct ks_layout_column added = { measure->column, KS_FROM_SUM, measure->sum };
	bool of_children =
		measure->sum == KS_SUM_CHILDREN_PERIOD || measure->sum == KS_SUM_CHILDREN_SAMPLES;

	if (has_column(layout, added.column.key) || (of_children && !builder->children))
		return;
	if (!in_text)
		added.column.title = NULL;
	else if (builder->children && !strcmp(measure->name, "overhead"))
		added.column.title = "Self";
	/* A report has only those sums that its options call for. */
	added.column.priority = KS_ASKED_FOR;
	layout->sum_count = KS_MAX(layout->sum_count, added.index + 1);
	KS_VEC_PUSH(&layout->columns, added);
}

static void add_key(struct layout_builder *builder, const struct ks_sort_key *key)
{
	struct ks_report_layout *layout = builder->layout;
	uint32_t bit = 1u << (key - ks_sort_keys);

	if (builder->keys_seen & bit)
		return;
	builder->keys_seen |= bit;
	layout->details |= key->details;
	layout->lists_tasks |= key->lists_tasks;
	if (key->of_process)
		layout->details &= ~(unsigned int)KS_POOL_PROCESSES;

	size_t first = ks_key_group_add(key->of_code ? &layout->code : &layout->ctx, key);

	for (size_t i = 0; i < ks_sort_key_width(key); i++) {
		struct ks_layout_column added = { key->columns[i],
						  key->of_code ? KS_FROM_CODE : KS_FROM_CONTEXT,
						  first + i };

		added.column.priority = builder->takes_brief_keys ? KS_ORDINARY : KS_ASKED_FOR;
		if (key->lists_tasks)
			added.source = KS_FROM_TASKS;
		/* Two sort keys may give the same field. */
		if (added.column.key && has_column(layout, added.column.key))
			added.column.key = NULL;
		KS_VEC_PUSH(&layout->columns, added);
	}
}

static int refuse_name(const char *name, bool is_sort, struct ks_error *err)
{
	KS_SCOPED(ks_buf) known = { 0 };

	for (const struct ks_sort_key *key = ks_sort_keys; !key->is_brief; key++)
		ks_buf_format(&known, "%s%s", known.len ? ", " : "", key->name);
	return ks_fail(
		err, -EINVAL,
		"there is no %s '%s'; choose from %s, sample, period, overhead, or overhead_ "
		"with children, sys, us, guest_sys or guest_us",
		is_sort ? "sort key" : "field", name, ks_buf_text(&known));
}

/* As in perf, case does not matter, and the start of a key is enough. */
static bool matches(const char *typed, const char *name, bool start_only)
{
	return name && !strncasecmp(typed, name, strlen(typed) + !start_only);
}

static bool take_name(struct layout_builder *builder, const char *name, bool is_sort,
		      bool start_only)
{
	for (const struct ks_sort_key *key = ks_sort_keys; key->name; key++) {
		if (key->is_brief && !builder->takes_brief_keys)
			continue;
		if (matches(name, key->name, start_only) || matches(name, key->alias, start_only)) {
			add_key(builder, key);
			return true;
		}
	}
	for (const struct measure *measure = measures; measure->name; measure++) {
		if (!matches(name, measure->name, false) &&
		    !matches(name, measure->column.key, false))
			continue;
		add_measure(builder, measure, true);
		if (is_sort && !builder->ordered &&
		    has_column(builder->layout, measure->column.key)) {
			builder->layout->order_by = measure->sum;
			builder->ordered = true;
		}
		return true;
	}
	return false;
}

static int add_names(struct layout_builder *builder, const char *list, bool is_sort,
		     struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(list + (*list == '+'));
	size_t count = 0;

	for (char *rest = copy, *name; (name = strsep(&rest, ", "));) {
		if (!*name)
			continue;
		if (!take_name(builder, name, is_sort, false) &&
		    !take_name(builder, name, is_sort, true))
			return refuse_name(name, is_sort, err);
		count++;
	}
	if (!count)
		return ks_fail(err, -EINVAL, "--%s needs at least one key",
			       is_sort ? "sort" : "fields");
	return 0;
}

static int add_usual_measures(struct layout_builder *builder,
			      const struct ks_report_options *options, struct ks_error *err)
{
	KS_AUTO_FREE char *names = ks_format(
		"overhead_children,overhead,%s,%s,%s,%s",
		options->show_modes && options->host ? "overhead_sys,overhead_us" : "",
		options->show_modes && options->guest ? "overhead_guest_sys,overhead_guest_us" : "",
		options->show_samples ? "sample" : "", options->show_period ? "period" : "");

	KS_TRY(add_names(builder, names, false, err));
	if (options->off_cpu)
		add_measure(builder, &seconds_asleep, true);
	return 0;
}

int ks_report_layout_make(struct ks_report_layout *layout, const struct ks_report_options *options,
			  const char *default_keys, bool children, struct ks_error *err)
{
	struct layout_builder builder = { layout, .children = children };
	const char *sort = options->sort, *fields = options->fields;
	bool only_fields = fields && *fields != '+';

	builder.takes_brief_keys = !sort && !fields;
	layout->details = KS_POOL_PROCESSES;
	if (!only_fields)
		KS_TRY(add_usual_measures(&builder, options, err));
	if (fields)
		KS_TRY(add_names(&builder, fields, false, err));
	if (sort ? *sort == '+' : !only_fields)
		KS_TRY(add_names(&builder, default_keys, true, err));
	if (sort)
		KS_TRY(add_names(&builder, sort, true, err));

	if (!builder.ordered)
		layout->order_by = has_column(layout, "children_percent") ? KS_SUM_CHILDREN_PERIOD
									  : KS_SUM_PERIOD;
	for (size_t i = 0; i < KS_ARRAY_LEN(measures); i++)
		if (measures[i].sum < KS_SUM_OF_MODE)
			add_measure(&builder, &measures[i], false);
	if (options->show_bar)
		layout->sum_count = KS_SUM_LIMIT;
	if (options->only_text)
		KS_VEC_KEEP(column, &layout->columns, column->column.title);
	return 0;
}
