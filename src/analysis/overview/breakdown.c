#include "analysis/overview/breakdown.h"

#include "machine/model/vm_names.h"
#include "result/row.h"

void ks_breakdown_init(struct ks_breakdown *breakdown, const struct ks_breakdown_kind *kind,
		       struct ks_time_axis *axis)
{
	uint32_t width = 1;

	for (const char *at = kind->measures; *at; at++)
		width += *at == ' ';
	*breakdown = (struct ks_breakdown){ kind, .series = { axis, width, .peaks = kind->peaks } };
}

void ks_breakdown_fini(struct ks_breakdown *breakdown)
{
	ks_series_set_fini(&breakdown->series);
	free(breakdown->rows.items);
	ks_interner_fini(&breakdown->keys);
	ks_arena_fini(&breakdown->arena);
}

uint64_t ks_breakdown_vm_key(const struct ks_machine *vm)
{
	return vm ? ks_key_of_pair(ks_machine_pid_reuses(vm), (uint32_t)vm->pid) : UINT64_MAX;
}

struct ks_breakdown_row *ks_breakdown_row(struct ks_breakdown *breakdown,
					  const struct ks_machine *vm, uint64_t key,
					  uint64_t subkey)
{
	const uint64_t identity[] = { key, subkey };
	uint32_t index = ks_intern(&breakdown->keys, identity, sizeof(identity));
	struct ks_breakdown_row *row;

	if (index < breakdown->rows.len) {
		row = breakdown->rows.items[index];
		/* The latest boot has the VM's final name. */
		if (row->vm != vm && ks_breakdown_vm_key(row->vm) == ks_breakdown_vm_key(vm))
			row->vm = vm;
		return row;
	}
	row = ks_arena_alloc(&breakdown->arena, sizeof(*row) + breakdown->kind->data_bytes);
	row->vm = vm;
	row->data = row + 1;
	row->first_series = index * breakdown->series.width;
	KS_VEC_PUSH(&breakdown->rows, row);
	return row;
}

bool ks_breakdown_has_row(const struct ks_breakdown *breakdown, uint64_t key, uint64_t subkey)
{
	const uint64_t identity[] = { key, subkey };

	return ks_interner_find(&breakdown->keys, identity, sizeof(identity)) != KS_NOT_INTERNED;
}

void ks_breakdown_keep(const struct ks_breakdown *breakdown, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(row, &breakdown->rows)
		ks_sweep_keep_machine(sweep, (*row)->vm);
}

/* The rows that have equal names. */
struct group {
	const struct ks_machine *vm;
	struct ks_row_names names;
	uint32_t number;
	uint64_t rank;
};

struct groups {
	struct group *items;
	size_t len, cap;
};

static int compare_groups(const void *left, const void *right)
{
	const struct group *a = left, *b = right;

	return KS_COMPARE(b->rank, a->rank) ?: KS_COMPARE(a->number, b->number);
}

/* Returns the groups, the largest first, and sets @group_of to the number of each row's. */
static struct groups find_groups(const struct ks_breakdown *breakdown, ks_row_namer *namer,
				 void *context, struct ks_result *result, uint32_t *group_of)
{
	const struct ks_series_set *set = &breakdown->series;
	KS_SCOPED(ks_interner) numbers = { 0 };
	struct groups groups = { 0 };

	for (size_t i = 0; i < breakdown->rows.len; i++) {
		const struct ks_breakdown_row *row = breakdown->rows.items[i];
		struct ks_row_names names = { 0 };

		group_of[i] = KS_NO_ROW;
		if (!namer(context, row, &names))
			continue;
		names.name = ks_result_text(result, names.name);

		const uint64_t key[] = { ks_breakdown_vm_key(row->vm), (uint32_t)names.tid,
					 (uintptr_t)names.name };

		group_of[i] = ks_intern(&numbers, key, sizeof(key));
		if (group_of[i] == groups.len)
			KS_VEC_PUSH(&groups,
				    (struct group){ row->vm, names, .number = group_of[i] });
	}
	KS_VEC_FOR_EACH(point, &set->points) {
		uint32_t group = group_of[point->series / set->width];

		if (group < groups.len && breakdown->kind->ranks >> point->series % set->width & 1)
			groups.items[group].rank += point->value;
	}
	KS_VEC_SORT(&groups, compare_groups);
	return groups;
}

static void put_group(struct ks_row *row, struct ks_machines *machines, const struct group *group)
{
	const struct ks_machine *vm = group->vm;

	ks_row_put_vm(row, NULL, vm ? ks_machine_name(machines, vm) : NULL, vm ? vm->pid : -1);
	ks_row_put(row, "tid", NULL, KS_ID, ks_id(group->names.tid));
	ks_row_put(row, "name", NULL, KS_TEXT, ks_text(group->names.name));
	ks_row_end(row);
}

void ks_breakdown_report(const struct ks_breakdown *breakdown, struct ks_machines *machines,
			 ks_row_namer *namer, void *context, struct ks_page *page)
{
	const struct ks_breakdown_kind *kind = breakdown->kind;
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_row row = { .table = ks_section_add_table(top, "rows", NULL, 0) };
	KS_AUTO_FREE uint32_t *new_rows = ks_calloc(breakdown->rows.len, sizeof(*new_rows));
	struct groups groups = find_groups(breakdown, namer, context, result, new_rows);
	KS_AUTO_FREE uint32_t *place_of = ks_calloc(groups.len, sizeof(*place_of));

	for (uint32_t i = 0; i < groups.len; i++) {
		place_of[groups.items[i].number] = i < kind->max_rows ? i : KS_NO_ROW;
		if (i < kind->max_rows)
			put_group(&row, machines, &groups.items[i]);
	}
	for (size_t i = 0; i < breakdown->rows.len; i++)
		if (new_rows[i] != KS_NO_ROW)
			new_rows[i] = place_of[new_rows[i]];

	KS_SCOPED(ks_series_set) kept = ks_series_regrouped(&breakdown->series, new_rows);
	struct ks_series_text encoded = ks_series_encode(&kept, kind->max_bytes);

	ks_section_fact(top, "measures", NULL, KS_TEXT, ks_text(kind->measures));
	ks_section_fact(top, "peaks", NULL, KS_COUNT, ks_number(kind->peaks));
	ks_section_fact(top, "is_cut", NULL, KS_BOOL, ks_number(groups.len > kind->max_rows));
	ks_section_fact(top, "shift", NULL, KS_COUNT, ks_number(encoded.shift));
	ks_section_fact(top, "series", NULL, KS_TEXT, ks_text(encoded.text));
	KS_VEC_PUSH(&page->parts, (struct ks_page_part){ kind->key, result });
	free(encoded.text);
	free(groups.items);
}
