/* memory_rows.h - what the tables of `memory report` share. */
#pragma once
#include "analysis/memory/memory_tracker.h"
#include "analysis/vcpu/vcpu_summary.h"
#include "result/row.h"

struct ks_shown_vm {
	const struct ks_vm_memory *memory;
	const struct ks_vm_summary *budget;
	struct ks_vm_names names;
};

struct ks_shown_vms {
	struct ks_shown_vm *items;
	size_t len, cap;
};

/* A table with no @heading is only for JSON and CSV, and one with no @key only for text. */
static inline struct ks_row ks_memory_table(struct ks_result *result, const char *key,
					    const char *heading)
{
	struct ks_table *table = ks_section_add_table(ks_result_top(result), key, NULL, 0);

	table->heading = heading;
	table->not_in_text = !heading;
	return (struct ks_row){ .table = table };
}

static inline void ks_row_put_shown_vm(struct ks_row *row, const struct ks_shown_vm *vm)
{
	ks_row_put_vm(row, vm->names.label, vm->names.name, vm->memory->pid);
}

/* Puts a number for JSON under @key, and for text that number in @unit under @title. */
static inline void ks_row_put_scaled(struct ks_row *row, const char *key, enum ks_type type,
				     const char *title, uint64_t unit, struct ks_cell cell)
{
	if (key)
		ks_row_put(row, key, NULL, type, cell);
	ks_row_put_column(row, (struct ks_column){ NULL, title, KS_REAL, .decimals = 1 },
			  cell.known ? ks_real((double)cell.number / (double)unit) : cell);
}

static inline void ks_row_put_mib(struct ks_row *row, const char *key, const char *title,
				  struct ks_cell bytes)
{
	ks_row_put_scaled(row, key, KS_BYTES, title, 1 << 20, bytes);
}

static inline void ks_row_put_ms(struct ks_row *row, const char *key, const char *title,
				 struct ks_cell time_ns)
{
	ks_row_put_scaled(row, key, KS_NS, title, KS_NS_PER_MS, time_ns);
}

void ks_add_migration_tables(struct ks_result *result, const struct ks_shown_vms *vms,
			     const struct ks_budget *budget);
