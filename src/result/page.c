#include "result/page.h"

#include "base/text.h"
#include "result/row.h"

#define MAX_GAPS 256

static void free_profile(struct ks_page_profile *profile)
{
	ks_stacks_free(profile->stacks);
	ks_series_set_fini(&profile->times);
}

void ks_page_fini(struct ks_page *page)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		ks_result_free(part->result);
	free(page->parts.items);
	ks_result_free(page->about);
	free_profile(&page->on_cpu);
	free_profile(&page->off_cpu);
}

struct ks_result *ks_page_find(const struct ks_page *page, const char *key)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		if (!strcmp(part->key, key))
			return part->result;
	return NULL;
}

static struct ks_table *find_table(struct ks_result *result, const char *key)
{
	KS_VEC_FOR_EACH(table, &ks_result_top(result)->tables)
		if (!ks_text_compare((*table)->key, key))
			return *table;
	return NULL;
}

void ks_page_add_gap(struct ks_page *page, const char *section, const char *vm, int32_t vm_pid,
		     const char *reason)
{
	struct ks_row row = { .table = find_table(page->about, "gaps")
					       ?: ks_section_add_table(ks_result_top(page->about),
								       "gaps", NULL, 0) };

	if (vm && row.table->rows.len >= MAX_GAPS)
		return;
	ks_row_put(&row, "section", NULL, KS_TEXT, ks_text(section));
	ks_row_put_vm(&row, NULL, vm, vm_pid);
	ks_row_put(&row, "reason", NULL, KS_TEXT, ks_text(reason));
	ks_row_end(&row);
}

void ks_page_limit_rows(struct ks_result *result, const char *key, const char *column,
			size_t max_rows, struct ks_notes *notes, const char *what)
{
	struct ks_table *table = find_table(result, key);

	if (!table || table->rows.len <= max_rows)
		return;
	ks_warn(notes, "the page holds the %zu %s, of %zu; choose fewer VMs with --vm", max_rows,
		what, table->rows.len);
	ks_table_sort(table, (size_t)ks_table_find_column(table, column), true);
	table->rows.len = max_rows;

	KS_AUTO_FREE char *fact = ks_format("%s_are_cut", key);

	ks_section_fact(ks_result_top(result), ks_result_text(result, fact), NULL, KS_BOOL,
			ks_number(true));
}

void ks_page_keep_columns(struct ks_result *result, const char *key, const char *columns)
{
	KS_AUTO_FREE char *kept = ks_format(" %s ", columns);
	struct ks_table *table = find_table(result, key);

	for (size_t i = 0; table && i < table->columns.len; i++) {
		struct ks_column *column = &table->columns.items[i];
		KS_AUTO_FREE char *word = ks_format(" %s ", column->key ?: "");

		if (!strstr(kept, word))
			column->key = NULL;
	}
}
