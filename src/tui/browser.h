/* browser.h - the table of a result that is on the screen, sorted, filtered and expanded. */
#pragma once
#include "base/map.h"
#include "result/result.h"

#define KS_MAX_FILTER_BYTES 64

/* A row, or a node of its call graph. */
struct ks_line {
	const struct ks_cell *row;
	const struct ks_tree *tree; /* the row's; or NULL */
	const struct ks_node *node; /* NULL for the row itself */
	uint64_t id;		    /* stable from one result to the next */
	uint32_t indent;
	bool starts_branch, can_open, is_open;
};

/* All zeroes is an empty browser. The first group of members outlasts a change of result. */
struct ks_browser {
	size_t table_index;
	char *sort_title; /* of a column; NULL leaves the result's own order */
	bool reversed, all_open;
	char filter[KS_MAX_FILTER_BYTES];
	struct ks_map toggled; /* ids of the lines that the user opened or closed */
	size_t cursor, first_shown, scrolled_by;

	struct ks_result *result;
	const struct ks_section *section;
	struct ks_table *table; /* NULL if no table has rows */
	size_t table_count;
	int sort_column; /* or -1 */
	size_t *widths;	 /* by column */
	KS_VEC(struct ks_line) list;
};

/* The browser is empty afterwards. */
void ks_browser_fini(struct ks_browser *browser);

/* Takes over @result. The cursor stays with its line, unless that is the first. */
void ks_browser_show(struct ks_browser *browser, struct ks_result *result);

/* Rebuilds the list of lines. Call it after the filter has changed. */
void ks_browser_relist(struct ks_browser *browser);

void ks_browser_next_table(struct ks_browser *browser);

/* Sorts by the next column in direction @step. A @step of 0 reverses the order. */
void ks_browser_sort(struct ks_browser *browser, int step);
bool ks_browser_sorts_downwards(const struct ks_browser *browser);

/* These open or close the line under the cursor, and all lines. */
void ks_browser_toggle(struct ks_browser *browser);
void ks_browser_toggle_all(struct ks_browser *browser);

void ks_browser_move(struct ks_browser *browser, ptrdiff_t distance);

/* Returns the cell of line @index whose column has this key or, lacking one, this title. */
struct ks_cell ks_browser_cell(const struct ks_browser *browser, size_t index, const char *key);

/* The same for a cell of KS_ID. Returns -1 if it is unknown. */
int32_t ks_browser_id(const struct ks_browser *browser, size_t index, const char *key);
