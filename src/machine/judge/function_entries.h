/*
 * function_entries.h - tests a table of symbols by samples alone. Every call runs a function's
 * first instruction, so samples fall on the entries of the right table far more often than chance
 * would have it. Private to machine/.
 */
#pragma once
#include "symbols/symtab.h"

struct ks_entry_match {
	double chance;	 /* at most this likely is a wrong table to match so well */
	uint64_t spread; /* from the lowest sampled entry to the highest */
};

/* Each of @addresses, less @shift, is looked up in @table. They are distinct. */
struct ks_entry_match ks_match_function_entries(const struct ks_symtab *table,
						const uint64_t *addresses, size_t count,
						uint64_t shift);
