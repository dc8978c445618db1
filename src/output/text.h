/* text.h - a result as aligned plain text. No byte of it can steer a terminal. */
#pragma once
#include <stdio.h>

#include "base/buf.h"
#include "result/result.h"

struct ks_text_style {
	bool colour;
	size_t width; /* of the terminal; 0 for a file or pipe, which gets every column */
};

void ks_render_text(FILE *out, const struct ks_result *result, const struct ks_text_style *style);

/* Appends a cell as people read it, and returns the buffer's content. */
char *ks_format_cell(struct ks_buf *out, const struct ks_column *column,
		     const struct ks_cell *cell);

/* Returns each column's width in text, or 0 if it is not shown. The caller frees the array. */
size_t *ks_table_widths(const struct ks_table *table);

/* Returns a bar of @table, from which its legend can be drawn, or NULL. */
const struct ks_bar *ks_table_first_bar(const struct ks_table *table);

/* Returns the index of the column whose call graphs stand below their rows, or -1. */
int ks_table_tree_column(const struct ks_table *table);

/* Returns whether @column appears as a column in text. A call graph goes below its row instead. */
static inline bool ks_column_is_shown(const struct ks_column *column)
{
	return column->title && column->type != KS_TREE;
}
