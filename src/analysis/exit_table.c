#include "analysis/exit_table.h"

#include <inttypes.h>

#include "kvm/key_names.h"

#define MAX_FLAGS 8

static const struct sort_key {
	const char *name, *column;
} sort_keys[] = {
	{ "sample", "count" },	       { "time", "time_ns" },	{ "max_t", "max_ns" },
	{ "min_t", "min_ns" },	       { "mean_t", "mean_ns" }, { "ev_name", "name" },
	{ "p50", "p50_ns" },	       { "p99", "p99_ns" },	{ "percent_sample", "count" },
	{ "percent_time", "time_ns" },
};

/* One line of the result: keys of the same name are summed, as perf does. */
struct line {
	struct ks_exit_owner owner;
	const char *name;
	struct ks_histogram durations;
	uint64_t flag_counts[MAX_FLAGS];
};

struct lines {
	KS_VEC(struct line) list;
	struct ks_interner index, names;
	uint64_t count, time_ns;
	bool any_flags;
};

void ks_exit_table_fini(struct ks_exit_table *table)
{
	KS_MAP_FOR_EACH(slot, &table->groups) {
		struct ks_exit_group *group = slot->value;

		KS_MAP_FOR_EACH(key, &group->by_key)
			ks_histogram_fini(key->value);
		ks_map_fini(&group->by_key);
	}
	ks_map_fini(&table->groups);
	ks_arena_fini(&table->arena);
}

struct ks_exit_group *ks_exit_table_group(struct ks_exit_table *table, struct ks_exit_owner owner)
{
	uint64_t key = ks_key_of_pair((uint32_t)owner.vm_pid, (uint32_t)owner.vcpu);
	struct ks_exit_group *group = ks_map_get(&table->groups, key);

	if (!group) {
		group = KS_ARENA_NEW(&table->arena, struct ks_exit_group);
		ks_map_put(&table->groups, key, group);
	}
	group->owner = owner;
	return group;
}

struct ks_histogram *ks_exit_table_add_key(struct ks_exit_table *table, struct ks_exit_group *group,
					   uint64_t key)
{
	struct ks_histogram *durations = KS_ARENA_NEW(&table->arena, struct ks_histogram);

	ks_map_put(&group->by_key, key, durations);
	return durations;
}

static const struct sort_key *find_sort_key(const char *name)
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
		       "there is no sort key '%s'; choose from sample, time, max_t, min_t, mean_t, "
		       "p50, p99, ev_name",
		       key);
}

static void add_to_lines(struct lines *lines, const struct ks_kvm_kind *kind,
			 struct ks_exit_owner owner, uint64_t key,
			 const struct ks_histogram *durations)
{
	KS_SCOPED(ks_buf) name = { 0 };

	ks_key_name(NULL, kind, key, &name);

	const char *interned = ks_intern_string(&lines->names, ks_buf_text(&name));
	const uint64_t identity[] = { (uintptr_t)interned, (uint32_t)owner.vm_pid,
				      (uint32_t)owner.vcpu };
	uint32_t index = ks_intern(&lines->index, identity, sizeof(identity));

	if (index >= lines->list.len)
		KS_VEC_PUSH(&lines->list, (struct line){ .owner = owner, .name = interned });

	struct line *line = &lines->list.items[index];

	ks_histogram_merge(&line->durations, durations);
	lines->count += durations->count;
	lines->time_ns += durations->sum;
	for (size_t i = 0; kind->flags && i < MAX_FLAGS && kind->flags[i].name; i++) {
		line->flag_counts[i] += key & kind->flags[i].code ? durations->count : 0;
		lines->any_flags |= line->flag_counts[i];
	}
}

static void gather_lines(struct lines *lines, const struct ks_exit_table *table,
			 const struct ks_exit_view *view)
{
	KS_MAP_FOR_EACH(slot, &table->groups) {
		const struct ks_exit_group *group = slot->value;
		struct ks_exit_owner owner = { NULL, -1, -1 };

		if (view->by_vm || view->by_vcpu)
			owner = group->owner;
		if (!view->by_vcpu)
			owner.vcpu = -1;
		KS_MAP_FOR_EACH(key, &group->by_key)
			if (((const struct ks_histogram *)key->value)->count)
				add_to_lines(lines, table->kind, owner, key->key, key->value);
	}
}

static struct ks_table *flags_table(struct ks_result *result, const struct ks_kvm_kind *kind,
				    const struct line *line, struct ks_buf *text)
{
	static const struct ks_column columns[] = { { "name", .type = KS_TEXT },
						    { "count", .type = KS_COUNT } };
	struct ks_table *table = ks_result_new_table(result, columns, KS_ARRAY_LEN(columns));

	for (size_t i = 0; i < MAX_FLAGS; i++) {
		if (!line->flag_counts[i])
			continue;
		ks_table_add_row(table, (struct ks_cell[]){ ks_text(kind->flags[i].name),
							    ks_number(line->flag_counts[i]) });
		ks_buf_format(text, "%s%s:%" PRIu64, text->len ? " " : "", kind->flags[i].name,
			      line->flag_counts[i]);
	}
	return table;
}

static struct ks_table *add_table(struct ks_section *section, const struct ks_kvm_kind *kind,
				  const struct ks_exit_view *view, bool any_flags)
{
	bool by_vm = view->by_vm || view->by_vcpu;
	const struct ks_column columns[] = {
		{ by_vm ? "vm" : NULL, by_vm ? "VM" : NULL, .type = KS_TEXT },
		{ by_vm ? "vm_pid" : NULL, NULL, .type = KS_ID },
		{ view->by_vcpu ? "vcpu" : NULL, view->by_vcpu ? "vCPU" : NULL, .type = KS_ID },
		{ "name", kind->title, .type = KS_TEXT },
		{ "count", "Samples", .type = KS_COUNT },
		{ "count_percent", "Samples%", .type = KS_PERCENT },
		{ "time_percent", "Time%", .type = KS_PERCENT },
		{ "time_ns", NULL, .type = KS_NS },
		{ "min_ns", "Min Time", .type = KS_NS },
		{ "max_ns", "Max Time", .type = KS_NS },
		{ "mean_ns", "Avg time", .type = KS_NS },
		{ "mean_error_percent", "", .type = KS_PERCENT, .before = "( +- ", .after = " )" },
		{ "p50_ns", "p50", .type = KS_NS },
		{ "p99_ns", "p99", .type = KS_NS },
		{ any_flags ? "flags" : NULL, NULL, .type = KS_TABLE },
		{ NULL, any_flags ? "Flags" : NULL, .type = KS_TEXT },
	};

	return ks_section_add_table(section, "rows", columns, KS_ARRAY_LEN(columns));
}

static void add_row(struct ks_table *rows, const struct ks_kvm_kind *kind,
		    const struct lines *lines, const struct line *line)
{
	const struct ks_histogram *durations = &line->durations;
	KS_SCOPED(ks_buf) flags_text = { 0 };
	struct ks_table *flags =
		lines->any_flags ? flags_table(rows->result, kind, line, &flags_text) : NULL;
	const struct ks_cell cells[] = {
		ks_text(line->owner.vm),
		ks_id(line->owner.vm_pid),
		ks_id(line->owner.vcpu),
		ks_text(line->name),
		ks_number(durations->count),
		ks_percent(durations->count, lines->count),
		ks_percent(durations->sum, lines->time_ns),
		ks_number(durations->sum),
		ks_number(durations->min),
		ks_number(durations->max),
		ks_number(durations->sum / durations->count),
		ks_real(ks_histogram_error_percent(durations)),
		ks_number(ks_histogram_percentile(durations, 50)),
		ks_number(ks_histogram_percentile(durations, 99)),
		ks_nested(flags),
		ks_text(ks_buf_text(&flags_text)),
	};

	ks_table_add_row(rows, cells);
}

struct ks_result *ks_exit_table_result(const struct ks_exit_table *table,
				       const struct ks_exit_view *view)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct lines lines = { 0 };

	gather_lines(&lines, table, view);
	ks_section_heading(top, "Analyze events for %s:", view->selection);
	ks_section_fact(top, "event", NULL, KS_TEXT, ks_text(table->kind->name));
	ks_section_fact(top, "lost_events", NULL, KS_COUNT, ks_number(view->lost_events));
	ks_section_fact(top, "count", NULL, KS_COUNT, ks_number(lines.count));
	ks_section_fact(top, "time_ns", NULL, KS_NS, ks_number(lines.time_ns));
	ks_section_footer(top, "Total Samples:%" PRIu64 ", Total events handled time:%.2fus.",
			  lines.count, (double)lines.time_ns / 1e3);

	struct ks_table *rows = add_table(top, table->kind, view, lines.any_flags);
	size_t by = (size_t)ks_table_find_column(rows, find_sort_key(view->sort_key)->column);

	KS_VEC_FOR_EACH(line, &lines.list) {
		add_row(rows, table->kind, &lines, line);
		ks_histogram_fini(&line->durations);
	}
	ks_table_sort(rows, by, rows->columns.items[by].type != KS_TEXT);
	free(lines.list.items);
	ks_interner_fini(&lines.index);
	ks_interner_fini(&lines.names);
	return result;
}
