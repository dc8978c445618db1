/* row.h - builds a table row by row. Each cell comes with its column, so the two cannot drift. */
#pragma once
#include <assert.h>

#include "result/result.h"

/* Set @table and leave the rest zeroes. The first row adds the table's columns. */
struct ks_row {
	struct ks_table *table;
	struct ks_cell cells[48];
	size_t len;
};

/* The text of @cell is copied at once. */
static inline void ks_row_put_column(struct ks_row *row, struct ks_column column,
				     struct ks_cell cell)
{
	assert(row->len < KS_ARRAY_LEN(row->cells));
	if (row->len == row->table->columns.len)
		ks_table_add_column(row->table, column);
	if (column.type == KS_TEXT && cell.known)
		cell.text = ks_result_text(row->table->result, cell.text);
	row->cells[row->len++] = cell;
}

static inline void ks_row_put(struct ks_row *row, const char *key, const char *title,
			      enum ks_type type, struct ks_cell cell)
{
	ks_row_put_column(row, (struct ks_column){ key, title, .type = type }, cell);
}

/* The columns that identify a VM: its label in text, and its name and pid in JSON and CSV. */
static inline void ks_row_put_vm(struct ks_row *row, const char *label, const char *name,
				 int32_t pid)
{
	ks_row_put(row, NULL, "VM", KS_TEXT, ks_text(label));
	ks_row_put(row, "vm", NULL, KS_TEXT, ks_text(name));
	ks_row_put(row, "vm_pid", NULL, KS_ID, ks_id(pid));
}

/* Adds the row to its table, and starts the next. A row that is never ended only adds columns. */
static inline void ks_row_end(struct ks_row *row)
{
	memcpy(ks_table_add_blank_row(row->table), row->cells, row->len * sizeof(*row->cells));
	row->len = 0;
}
