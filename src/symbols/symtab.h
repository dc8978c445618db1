/* symtab.h - symbols by address. All zeroes is an empty table. */
#pragma once
#include "base/alloc.h"
#include "base/vec.h"

struct ks_symbol {
	uint64_t start;
	const char *name;
	uint32_t size;
	uint16_t module; /* in a kernel's table: 0 for the kernel itself */
	char type;	 /* as nm prints it: T global, t local, W or w weak */
};

/* Of two names for one address, whether @a is the one to show. */
bool ks_symbol_is_better(const struct ks_symbol *a, const struct ks_symbol *b);

struct ks_symtab {
	KS_VEC(struct ks_symbol) symbols;
	bool unsorted;
	size_t settled_len;
	struct ks_arena names; /* for names that have no other owner */
};

void ks_symtab_fini(struct ks_symtab *table);

/* The name is borrowed, and must live as long as the table. */
static inline void ks_symtab_add(struct ks_symtab *table, struct ks_symbol symbol)
{
	if (table->symbols.len && symbol.start < table->symbols.items[table->symbols.len - 1].start)
		table->unsorted = true;
	KS_VEC_PUSH(&table->symbols, symbol);
}

/*
 * "Settles" the table: sorts it, and keeps the best name for each address, whatever the order of
 * adding was. Call it between adding and finding.
 */
void ks_symtab_settle(struct ks_symtab *table);

/* Returns @table, after settling it if symbols were added since the last time. */
static inline const struct ks_symtab *ks_symtab_settled(struct ks_symtab *table)
{
	if (table->settled_len != table->symbols.len)
		ks_symtab_settle(table);
	return table;
}

/* The symbol that covers @address, or NULL. It is valid until the next one is added. */
const struct ks_symbol *ks_symtab_find(const struct ks_symtab *table, uint64_t address);
