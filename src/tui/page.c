#include "tui/page.h"

#include "base/text.h"

#include <xxhash.h>

#include "output/text.h"

void ks_page_fini(struct ks_page *page)
{
	free(page->sort_title);
	free(page->widths);
	free(page->list.items);
	ks_map_fini(&page->toggled);
	ks_result_free(page->result);
	*page = (struct ks_page){ 0 };
}

static uint64_t with_text(uint64_t id, const char *text)
{
	return XXH3_64bits_withSeed(text, strlen(text), id);
}

static uint64_t id_of_row(const struct ks_table *table, const struct ks_cell *row)
{
	uint64_t id = 0;

	for (size_t i = 0; i < table->columns.len; i++) {
		const struct ks_column *column = &table->columns.items[i];

		if (ks_column_names_row(column) && row[i].known)
			id = column->type == KS_TEXT ? with_text(id, row[i].text)
						     : ks_hash_pair(id, row[i].number);
	}
	return id;
}

static bool passes_filter(const struct ks_page *page, const struct ks_cell *row,
			  struct ks_buf *scratch)
{
	if (!*page->filter)
		return true;
	for (size_t i = 0; i < page->table->columns.len; i++) {
		const struct ks_column *column = &page->table->columns.items[i];

		scratch->len = 0;
		if (column->title && ks_column_names_row(column) &&
		    strcasestr(ks_format_cell(scratch, column, &row[i]), page->filter))
			return true;
	}
	return false;
}

static bool is_toggled(const struct ks_page *page, uint64_t id)
{
	return ks_map_get(&page->toggled, id);
}

/* A row that is opened shows all of its graph, and each branch can then be closed. */
static void list_branches(struct ks_page *page, struct ks_line above, const struct ks_node *first)
{
	size_t place = 0;

	for (const struct ks_node *branch = first; branch; branch = branch->next, place++) {
		/* Flat chains often start alike. */
		uint64_t id =
			with_text(above.id + (above.tree->shape == KS_TREE_BRANCHES ? 0 : place),
				  branch->label);
		struct ks_line line = { above.row,
					above.tree,
					branch,
					id,
					above.indent + 1,
					.starts_branch = true,
					.can_open = branch->child != NULL,
					.is_open = !is_toggled(page, id) };

		KS_VEC_PUSH(&page->list, line);
		if (!line.is_open)
			continue;
		line.starts_branch = line.can_open = false;
		while (line.node->child &&
		       ks_node_continues(line.node->child, line.node->samples)) {
			line.node = line.node->child;
			line.id = with_text(line.id, line.node->label);
			KS_VEC_PUSH(&page->list, line);
		}
		list_branches(page, line, line.node->child);
	}
}

static void list_rows(struct ks_page *page)
{
	KS_SCOPED(ks_buf) scratch = { 0 };
	int trees = ks_table_tree_column(page->table);

	KS_VEC_FOR_EACH(row, &page->table->rows) {
		if (!passes_filter(page, *row, &scratch))
			continue;

		struct ks_line line = { *row, .id = id_of_row(page->table, *row) };

		line.can_open = trees >= 0 && (*row)[trees].known;
		line.tree = line.can_open ? (*row)[trees].tree : NULL;
		line.is_open = line.can_open && page->all_open != is_toggled(page, line.id);
		KS_VEC_PUSH(&page->list, line);
		if (line.is_open)
			list_branches(page, line, line.tree->first);
	}
}

void ks_page_relist(struct ks_page *page)
{
	bool follows = page->cursor && page->cursor < page->list.len;
	uint64_t id = follows ? page->list.items[page->cursor].id : 0;

	page->list.len = 0;
	if (page->table)
		list_rows(page);
	for (size_t i = 0; follows && i < page->list.len; i++) {
		if (page->list.items[i].id == id) {
			page->cursor = i;
			break;
		}
	}
	ks_page_move(page, 0);
}

static void find_table(struct ks_page *page)
{
	page->table = NULL;
	page->table_count = 0;
	page->section = page->result->sections.items[page->result->sections.len - 1];
	KS_VEC_FOR_EACH(section, &page->result->sections) {
		KS_VEC_FOR_EACH(table, &(*section)->tables) {
			if ((*table)->not_in_text || !(*table)->rows.len ||
			    page->table_count++ > page->table_index)
				continue;
			page->section = *section;
			page->table = *table;
		}
	}
}

static bool can_sort_by(const struct ks_column *column)
{
	return ks_column_has_lane(column) && column->type != KS_BAR;
}

bool ks_page_sorts_downwards(const struct ks_page *page)
{
	return ks_column_names_row(&page->table->columns.items[page->sort_column]) ==
	       page->reversed;
}

static void sort_table(struct ks_page *page)
{
	page->sort_column = -1;
	for (size_t i = 0; page->table && page->sort_title && i < page->table->columns.len; i++) {
		const struct ks_column *column = &page->table->columns.items[i];

		if (can_sort_by(column) && !strcmp(column->title, page->sort_title))
			page->sort_column = (int)i;
	}
	if (page->sort_column >= 0)
		ks_table_sort(page->table, (size_t)page->sort_column,
			      ks_page_sorts_downwards(page));
}

static void arrange(struct ks_page *page)
{
	find_table(page);
	sort_table(page);
	free(page->widths);
	page->widths = page->table ? ks_table_widths(page->table) : NULL;
	ks_page_relist(page);
}

void ks_page_show(struct ks_page *page, struct ks_result *result)
{
	ks_result_free(page->result);
	page->result = result;
	arrange(page);
}

void ks_page_next_table(struct ks_page *page)
{
	if (page->table_count < 2)
		return;
	page->table_index =
		(KS_MIN(page->table_index, page->table_count - 1) + 1) % page->table_count;
	page->cursor = 0;
	arrange(page);
}

void ks_page_sort(struct ks_page *page, int step)
{
	if (!page->table)
		return;

	int count = (int)page->table->columns.len, at = page->sort_column;

	page->reversed = step ? false : !page->reversed;
	if (at < 0 && step < 0)
		at = count;
	if (at < 0 && !step)
		step = 1;
	for (int tried = 0; step && tried < count; tried++) {
		at = (at + step + count) % count;
		if (can_sort_by(&page->table->columns.items[at])) {
			free(page->sort_title);
			page->sort_title = ks_strdup(page->table->columns.items[at].title);
			break;
		}
	}
	page->cursor = 0;
	sort_table(page);
	ks_page_relist(page);
}

void ks_page_toggle(struct ks_page *page)
{
	if (page->cursor >= page->list.len || !page->list.items[page->cursor].can_open)
		return;

	uint64_t id = page->list.items[page->cursor].id;

	if (!ks_map_remove(&page->toggled, id))
		ks_map_put(&page->toggled, id, page);
	ks_page_relist(page);
}

void ks_page_toggle_all(struct ks_page *page)
{
	page->all_open = !page->all_open;
	ks_map_fini(&page->toggled);
	ks_page_relist(page);
}

void ks_page_move(struct ks_page *page, ptrdiff_t distance)
{
	ptrdiff_t wanted = (ptrdiff_t)page->cursor + distance, last = (ptrdiff_t)page->list.len - 1;

	page->cursor = (size_t)KS_MAX(KS_MIN(wanted, last), 0);
}

struct ks_cell ks_page_cell(const struct ks_page *page, size_t index, const char *key)
{
	for (size_t i = 0; index < page->list.len && i < page->table->columns.len; i++) {
		const struct ks_column *column = &page->table->columns.items[i];

		if (!ks_text_compare(column->key ?: column->title, key))
			return page->list.items[index].row[i];
	}
	return ks_unknown();
}
