/* fit.h - decides which of a table's columns a narrow terminal shows, and how wide each is. */
#pragma once
#include "result/result.h"

struct ks_fit {
	size_t room;	/* the width of a line */
	bool cuts_text; /* names may get less than their width, which suits a screen that scrolls */
	int sorted_by;	/* this column counts as one that was asked for; or -1 */
};

#define KS_COLUMN_GAP 2

/* Narrows @widths, which are those of ks_table_widths(). A column that is left out gets 0. */
void ks_fit_columns(const struct ks_table *table, struct ks_fit fit, size_t *widths);
