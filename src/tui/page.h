/* page.h - what the interface shows of a result: one table, sorted, filtered and opened up. */
#pragma once
#include "base/map.h"
#include "result/result.h"

#define KS_MAX_FILTER_BYTES 64

/* A row, or a node of its call graph. */
struct ks_line {
	const struct ks_cell *row;
	const struct ks_tree *tree; /* the row's; or NULL */
	const struct ks_node *node; /* NULL for the row itself */
	uint64_t id;		    /* the same for the same thing in the next result */
	uint32_t indent;
	bool starts_branch, can_open, is_open;
};

/* All zeroes is an empty one. What the user chose outlasts the result. */
struct ks_page {
	size_t table_index;
	char *sort_title; /* of a column; NULL leaves the result's own order */
	bool reversed, all_open;
	char filter[KS_MAX_FILTER_BYTES];
	struct ks_map toggled; /* ids of the lines that are not as open as the rest */
	size_t cursor, first_shown, scrolled_by;

	struct ks_result *result;
	const struct ks_section *section;
	struct ks_table *table; /* NULL if no table has rows */
	size_t table_count;
	int sort_column; /* or -1 */
	size_t *widths;	 /* by column */
	KS_VEC(struct ks_line) list;
};

/* Leaves an empty one. */
void ks_page_fini(struct ks_page *page);

/* Takes over @result. The cursor stays with its line, unless that is the first. */
void ks_page_show(struct ks_page *page, struct ks_result *result);

/* After the filter has changed. */
void ks_page_relist(struct ks_page *page);

void ks_page_next_table(struct ks_page *page);

/* Sorts by the next column in direction @step; with 0, by the same the other way round. */
void ks_page_sort(struct ks_page *page, int step);
bool ks_page_sorts_downwards(const struct ks_page *page);

/* These open or close the line under the cursor, and all lines. */
void ks_page_toggle(struct ks_page *page);
void ks_page_toggle_all(struct ks_page *page);

void ks_page_move(struct ks_page *page, ptrdiff_t distance);

/* The cell of that key, or else title, in the row of line @index; unknown if there is none. */
struct ks_cell ks_page_cell(const struct ks_page *page, size_t index, const char *key);
