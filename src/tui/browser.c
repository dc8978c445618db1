#include "tui/browser.h"

#include <xxhash.h>

#include "base/text.h"
#include "output/text.h"

void ks_browser_fini(struct ks_browser *browser)
{
	free(browser->sort_title);
	free(browser->widths);
	free(browser->list.items);
	ks_map_fini(&browser->toggled);
	ks_result_free(browser->result);
	*browser = (struct ks_browser){ 0 };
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

static bool passes_filter(const struct ks_browser *browser, const struct ks_cell *row,
			  struct ks_buf *scratch)
{
	if (!*browser->filter)
		return true;
	for (size_t i = 0; i < browser->table->columns.len; i++) {
		const struct ks_column *column = &browser->table->columns.items[i];

		scratch->len = 0;
		if (column->title && ks_column_names_row(column) &&
		    strcasestr(ks_format_cell(scratch, column, &row[i]), browser->filter))
			return true;
	}
	return false;
}

static bool is_toggled(const struct ks_browser *browser, uint64_t id)
{
	return ks_map_get(&browser->toggled, id);
}

/* A row that is opened shows all of its graph, and each branch can then be closed. */
static void list_branches(struct ks_browser *browser, struct ks_line above,
			  const struct ks_node *first)
{
	size_t place = 0;

	for (const struct ks_node *branch = first; branch; branch = branch->next, place++) {
		/* Flat chains often start alike, so their position is part of the id. */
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
					.is_open = !is_toggled(browser, id) };

		KS_VEC_PUSH(&browser->list, line);
		if (!line.is_open)
			continue;
		line.starts_branch = line.can_open = false;
		while (line.node->child &&
		       ks_node_continues(line.node->child, line.node->samples)) {
			line.node = line.node->child;
			line.id = with_text(line.id, line.node->label);
			KS_VEC_PUSH(&browser->list, line);
		}
		list_branches(browser, line, line.node->child);
	}
}

static void list_rows(struct ks_browser *browser)
{
	KS_SCOPED(ks_buf) scratch = { 0 };
	int trees = ks_table_tree_column(browser->table);

	KS_VEC_FOR_EACH(row, &browser->table->rows) {
		if (!passes_filter(browser, *row, &scratch))
			continue;

		struct ks_line line = { *row, .id = id_of_row(browser->table, *row) };

		line.can_open = trees >= 0 && (*row)[trees].known && (*row)[trees].tree->first;
		line.tree = line.can_open ? (*row)[trees].tree : NULL;
		line.is_open = line.can_open && browser->all_open != is_toggled(browser, line.id);
		KS_VEC_PUSH(&browser->list, line);
		if (line.is_open)
			list_branches(browser, line, line.tree->first);
	}
}

void ks_browser_relist(struct ks_browser *browser)
{
	bool follows = browser->cursor && browser->cursor < browser->list.len;
	uint64_t id = follows ? browser->list.items[browser->cursor].id : 0;

	browser->list.len = 0;
	if (browser->table)
		list_rows(browser);
	for (size_t i = 0; follows && i < browser->list.len; i++) {
		if (browser->list.items[i].id == id) {
			browser->cursor = i;
			break;
		}
	}
	ks_browser_move(browser, 0);
}

static void find_table(struct ks_browser *browser)
{
	browser->table = NULL;
	browser->table_count = 0;
	browser->section = browser->result->sections.items[browser->result->sections.len - 1];
	KS_VEC_FOR_EACH(section, &browser->result->sections) {
		KS_VEC_FOR_EACH(table, &(*section)->tables) {
			if ((*table)->not_in_text || !(*table)->rows.len ||
			    browser->table_count++ > browser->table_index)
				continue;
			browser->section = *section;
			browser->table = *table;
		}
	}
}

static bool can_sort_by(const struct ks_column *column)
{
	return ks_column_is_shown(column) && column->type != KS_BAR;
}

bool ks_browser_sorts_downwards(const struct ks_browser *browser)
{
	return ks_column_names_row(&browser->table->columns.items[browser->sort_column]) ==
	       browser->reversed;
}

static void sort_table(struct ks_browser *browser)
{
	browser->sort_column = -1;
	for (size_t i = 0; browser->table && browser->sort_title && i < browser->table->columns.len;
	     i++) {
		const struct ks_column *column = &browser->table->columns.items[i];

		if (can_sort_by(column) && !strcmp(column->title, browser->sort_title))
			browser->sort_column = (int)i;
	}
	if (browser->sort_column >= 0)
		ks_table_sort(browser->table, (size_t)browser->sort_column,
			      ks_browser_sorts_downwards(browser));
}

static void arrange(struct ks_browser *browser)
{
	find_table(browser);
	sort_table(browser);
	free(browser->widths);
	browser->widths = browser->table ? ks_table_widths(browser->table) : NULL;
	ks_browser_relist(browser);
}

void ks_browser_show(struct ks_browser *browser, struct ks_result *result)
{
	ks_result_free(browser->result);
	browser->result = result;
	arrange(browser);
}

void ks_browser_next_table(struct ks_browser *browser)
{
	if (browser->table_count < 2)
		return;
	browser->table_index =
		(KS_MIN(browser->table_index, browser->table_count - 1) + 1) % browser->table_count;
	browser->cursor = 0;
	arrange(browser);
}

void ks_browser_sort(struct ks_browser *browser, int step)
{
	if (!browser->table)
		return;

	int count = (int)browser->table->columns.len, at = browser->sort_column;

	browser->reversed = step ? false : !browser->reversed;
	if (at < 0 && step < 0)
		at = count;
	if (at < 0 && !step)
		step = 1;
	for (int tried = 0; step && tried < count; tried++) {
		at = (at + step + count) % count;
		if (can_sort_by(&browser->table->columns.items[at])) {
			free(browser->sort_title);
			browser->sort_title = ks_strdup(browser->table->columns.items[at].title);
			break;
		}
	}
	browser->cursor = 0;
	sort_table(browser);
	ks_browser_relist(browser);
}

void ks_browser_toggle(struct ks_browser *browser)
{
	if (browser->cursor >= browser->list.len || !browser->list.items[browser->cursor].can_open)
		return;

	uint64_t id = browser->list.items[browser->cursor].id;

	if (!ks_map_remove(&browser->toggled, id))
		ks_map_put(&browser->toggled, id, browser);
	ks_browser_relist(browser);
}

void ks_browser_toggle_all(struct ks_browser *browser)
{
	browser->all_open = !browser->all_open;
	ks_map_fini(&browser->toggled);
	ks_browser_relist(browser);
}

void ks_browser_move(struct ks_browser *browser, ptrdiff_t distance)
{
	ptrdiff_t wanted = (ptrdiff_t)browser->cursor + distance,
		  last = (ptrdiff_t)browser->list.len - 1;

	browser->cursor = (size_t)KS_MAX(KS_MIN(wanted, last), 0);
}

struct ks_cell ks_browser_cell(const struct ks_browser *browser, size_t index, const char *key)
{
	for (size_t i = 0; index < browser->list.len && i < browser->table->columns.len; i++) {
		const struct ks_column *column = &browser->table->columns.items[i];

		if (!ks_text_compare(column->key ?: column->title, key))
			return browser->list.items[index].row[i];
	}
	return ks_unknown();
}

int32_t ks_browser_id(const struct ks_browser *browser, size_t index, const char *key)
{
	struct ks_cell cell = ks_browser_cell(browser, index, key);

	return cell.known ? (int32_t)cell.id : -1;
}
