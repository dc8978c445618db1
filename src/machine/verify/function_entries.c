#include "machine/verify/function_entries.h"

/* Compilers align functions to this at most, and KASLR leaves these bits of an address alone. */
#define ALIGNMENT 16

struct ks_entry_match ks_match_function_entries(const struct ks_symtab *table,
						const uint64_t *addresses, size_t count,
						uint64_t shift)
{
	uint64_t lowest = UINT64_MAX, highest = 0;
	size_t hits = 0;
	double by_chance = 0, chance = 1;

	for (size_t i = 0; i < count; i++) {
		uint64_t address = addresses[i] - shift;
		const struct ks_symbol *function = ks_symtab_find(table, address);

		if (!function || function->module || function->size <= ALIGNMENT ||
		    (address - function->start) % ALIGNMENT)
			continue;
		by_chance += (double)ALIGNMENT / function->size;
		if (address != function->start)
			continue;
		hits++;
		lowest = KS_MIN(lowest, address);
		highest = KS_MAX(highest, address);
	}
	/* Where m hits are expected, k or more have a probability of at most m^k / k!. */
	for (size_t k = 1; k <= hits; k++)
		chance *= by_chance / (double)k;
	return (struct ks_entry_match){ chance, hits ? highest - lowest : 0 };
}
