/*
 * function_entries.h - tests a symbol table with samples alone. Every call runs a function's first
 * instruction, so with the right table far more samples fall on function entries than by chance.
 */
#pragma once
#include "symbols/symtab.h"

struct ks_entry_match {
	double chance;	 /* an upper bound on the chance that a wrong table matches so well */
	uint64_t spread; /* from the lowest sampled entry to the highest */
};

/* Looks up each of @addresses, minus @shift, in @table. The addresses must be distinct. */
struct ks_entry_match ks_match_function_entries(const struct ks_symtab *table,
						const uint64_t *addresses, size_t count,
						uint64_t shift);
