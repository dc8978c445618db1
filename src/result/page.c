#include "result/page.h"

#include "base/text.h"

void ks_page_limit_rows(struct ks_result *result, const char *key, const char *column,
			size_t max_rows, struct ks_notes *notes, const char *what)
{
	KS_VEC_FOR_EACH(item, &ks_result_top(result)->tables) {
		struct ks_table *table = *item;

		if (ks_text_compare(table->key, key) || table->rows.len <= max_rows)
			continue;
		ks_warn(notes, "the page holds the %zu %s, of %zu; choose fewer VMs with --vm",
			max_rows, what, table->rows.len);
		ks_table_sort(table, (size_t)ks_table_find_column(table, column), true);
		table->rows.len = max_rows;
	}
}
