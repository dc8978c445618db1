#include "result/result.h"

#include <assert.h>

struct ks_result *ks_result_new(void)
{
	struct ks_result *result = KS_NEW(struct ks_result);

	ks_result_add_section(result, KS_AT_TOP, NULL);
	return result;
}

void ks_result_free(struct ks_result *result)
{
	if (!result)
		return;
	KS_VEC_FOR_EACH(table, &result->all_tables) {
		free((*table)->columns.items);
		free((*table)->rows.items);
	}
	KS_VEC_FOR_EACH(section, &result->sections) {
		ks_strings_fini(&(*section)->heading);
		ks_strings_fini(&(*section)->footer);
		free((*section)->facts.items);
		free((*section)->tables.items);
	}
	free(result->all_tables.items);
	free(result->sections.items);
	ks_strings_fini(&result->warnings);
	ks_strings_fini(&result->findings);
	ks_interner_fini(&result->texts);
	ks_arena_fini(&result->arena);
	free(result);
}

struct ks_section *ks_result_add_section(struct ks_result *result, enum ks_placement placement,
					 const char *key)
{
	struct ks_section *section = KS_ARENA_NEW(&result->arena, struct ks_section);

	section->result = result;
	section->placement = placement;
	section->key = key;
	KS_VEC_PUSH(&result->sections, section);
	return section;
}

void ks_result_add_warnings(struct ks_result *result, const struct ks_notes *notes)
{
	KS_VEC_FOR_EACH(note, &notes->list)
		if (note->level == KS_NOTE_WARNING)
			KS_VEC_PUSH(&result->warnings, note->text);
}

void ks_result_finding(struct ks_result *result, const char *fmt, ...)
{
	va_list args;

	if (result->findings.len >= KS_MAX_FINDINGS)
		return;
	va_start(args, fmt);
	KS_VEC_PUSH(&result->findings, ks_arena_vformat(&result->arena, fmt, args));
	va_end(args);
}

void ks_section_heading(struct ks_section *section, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_VEC_PUSH(&section->heading, ks_arena_vformat(&section->result->arena, fmt, args));
	va_end(args);
}

void ks_section_footer(struct ks_section *section, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_VEC_PUSH(&section->footer, ks_arena_vformat(&section->result->arena, fmt, args));
	va_end(args);
}

static struct ks_cell own_cell(struct ks_result *result, enum ks_type type, struct ks_cell cell)
{
	if (type == KS_TEXT && cell.known)
		cell.text = ks_result_text(result, cell.text);
	return cell;
}

void ks_section_fact(struct ks_section *section, const char *key, const char *title,
		     enum ks_type type, struct ks_cell cell)
{
	struct ks_fact fact = { { .key = key, .title = title, .type = type },
				own_cell(section->result, type, cell) };

	KS_VEC_PUSH(&section->facts, fact);
}

struct ks_table *ks_result_new_table(struct ks_result *result, const struct ks_column *columns,
				     size_t count)
{
	struct ks_table *table = KS_ARENA_NEW(&result->arena, struct ks_table);

	table->result = result;
	for (size_t i = 0; i < count; i++)
		ks_table_add_column(table, columns[i]);
	KS_VEC_PUSH(&result->all_tables, table);
	return table;
}

struct ks_table *ks_section_add_table(struct ks_section *section, const char *key,
				      const struct ks_column *columns, size_t count)
{
	struct ks_table *table = ks_result_new_table(section->result, columns, count);

	table->key = key;
	KS_VEC_PUSH(&section->tables, table);
	return table;
}

void ks_table_add_column(struct ks_table *table, struct ks_column column)
{
	assert(!table->rows.len);
	KS_VEC_PUSH(&table->columns, column);
}

struct ks_cell *ks_table_add_blank_row(struct ks_table *table)
{
	struct ks_cell *row =
		ks_arena_alloc(&table->result->arena, table->columns.len * sizeof(*row));

	KS_VEC_PUSH(&table->rows, row);
	return row;
}

struct ks_cell *ks_table_add_row(struct ks_table *table, const struct ks_cell *cells)
{
	struct ks_cell *row = ks_table_add_blank_row(table);

	for (size_t i = 0; i < table->columns.len; i++)
		row[i] = own_cell(table->result, table->columns.items[i].type, cells[i]);
	return row;
}

struct ks_cell ks_bar(struct ks_result *result, const struct ks_bar_part *parts,
		      const uint64_t *amounts, size_t count)
{
	struct ks_bar *bar =
		ks_arena_alloc(&result->arena, sizeof(*bar) + count * sizeof(*amounts));

	bar->parts = parts;
	bar->count = count;
	memcpy(bar->amounts, amounts, count * sizeof(*amounts));
	return (struct ks_cell){ .known = true, .bar = bar };
}

int ks_table_find_column(const struct ks_table *table, const char *key)
{
	for (size_t i = 0; i < table->columns.len; i++)
		if (table->columns.items[i].key && !strcmp(table->columns.items[i].key, key))
			return (int)i;
	return -1;
}

int ks_cell_compare(enum ks_type type, const struct ks_cell *a, const struct ks_cell *b)
{
	if (!a->known || !b->known)
		return a->known - b->known;

	switch (type) {
	case KS_TEXT:
		return a->text == b->text ? 0 : strcmp(a->text, b->text);
	case KS_ID:
		return KS_COMPARE(a->id, b->id);
	case KS_PERCENT:
	case KS_REAL:
		return KS_COMPARE(a->real, b->real);
	case KS_TABLE:
	case KS_BAR:
	case KS_TREE:
		return 0;
	default:
		return KS_COMPARE(a->number, b->number);
	}
}

struct sort_order {
	const struct ks_table *table;
	size_t column;
	bool descending;
};

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct ks_cell *a = *(struct ks_cell *const *)left,
			     *b = *(struct ks_cell *const *)right;
	const struct sort_order *by = context;
	const struct ks_column *columns = by->table->columns.items;
	int order = ks_cell_compare(columns[by->column].type, &a[by->column], &b[by->column]);

	if (order)
		return by->descending ? -order : order;
	for (size_t i = 0; i < by->table->columns.len; i++) {
		order = ks_cell_compare(columns[i].type, &a[i], &b[i]);
		if (order)
			return ks_column_names_row(&columns[i]) ? order : -order;
	}
	return 0;
}

void ks_table_sort(struct ks_table *table, size_t column, bool descending)
{
	struct sort_order by = { table, column, descending };

	if (table->rows.len > 1)
		qsort_r(table->rows.items, table->rows.len, sizeof(*table->rows.items),
			compare_rows, &by);
}
