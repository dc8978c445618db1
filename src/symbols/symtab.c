#include "symbols/symtab.h"

#include "base/text.h"

#define DIGIT_BITS 8
#define DIGIT_MASK ((1u << DIGIT_BITS) - 1)

void ks_symtab_fini(struct ks_symtab *table)
{
	free(table->symbols.items);
	ks_arena_fini(&table->names);
	*table = (struct ks_symtab){ 0 };
}

/* Whether @name marks the edge of a section. A real function at that address is preferred. */
static bool is_section_mark(const char *name)
{
	if (!strcmp(name, "_text") || !strcmp(name, "_stext") || !strcmp(name, "_sinittext"))
		return true;
	return ks_starts_with(name, "__") &&
	       (ks_ends_with(name, "_start") || ks_ends_with(name, "_end") ||
		ks_starts_with(name, "__start_") || ks_starts_with(name, "__stop_") ||
		ks_starts_with(name, "__end_"));
}

/* Ranks the names of one address; the lowest rank wins. */
static size_t rank(const struct ks_symbol *symbol)
{
	size_t binding = symbol->type == 'T' ? 0 : symbol->type == 't' ? 1 : 2;

	if (!strchr("TtWw", symbol->type) || is_section_mark(symbol->name))
		binding = 3;
	/* A system call with no arguments has one entry for both ABIs, and most tasks are 64-bit.
	 */
	if (!binding && ks_starts_with(symbol->name, "__ia32_"))
		return 1 << 15;
	return binding << 16 | strspn(symbol->name, "_");
}

bool ks_symbol_is_better(const struct ks_symbol *a, const struct ks_symbol *b)
{
	int order = KS_COMPARE(!a->size, !b->size) ?: KS_COMPARE(rank(a), rank(b));

	if (!order)
		order = KS_COMPARE(strlen(b->name), strlen(a->name)) ?: strcmp(a->name, b->name);
	return order < 0;
}

/* A radix sort that skips digits common to all addresses. Returns the array with the result. */
static struct ks_symbol *sort_by_digits(struct ks_symbol *from, struct ks_symbol *to, size_t count)
{
	uint64_t differing = 0;

	for (size_t i = 0; i < count; i++)
		differing |= from[i].start ^ from[0].start;
	for (unsigned int shift = 0; shift < 64; shift += DIGIT_BITS) {
		if (!(differing >> shift & DIGIT_MASK))
			continue;

		size_t starts[DIGIT_MASK + 2] = { 0 };
		struct ks_symbol *sorted = to;

		for (size_t i = 0; i < count; i++)
			starts[(from[i].start >> shift & DIGIT_MASK) + 1]++;
		for (size_t digit = 0; digit < DIGIT_MASK; digit++)
			starts[digit + 1] += starts[digit];
		for (size_t i = 0; i < count; i++)
			sorted[starts[from[i].start >> shift & DIGIT_MASK]++] = from[i];
		to = from;
		from = sorted;
	}
	return from;
}

/* kallsyms is sorted except for its modules at the end, so only that tail is sorted and merged. */
static void sort(struct ks_symbol *symbols, size_t count)
{
	size_t head = 1;

	while (head < count && symbols[head - 1].start <= symbols[head].start)
		head++;

	size_t tail = count - head;
	KS_AUTO_FREE struct ks_symbol *spare = ks_realloc(NULL, tail + 1, sizeof(*spare));
	const struct ks_symbol *rest = sort_by_digits(symbols + head, spare, tail);

	if (rest != spare)
		rest = memcpy(spare, rest, tail * sizeof(*spare));
	while (tail) {
		bool from_head = head && symbols[head - 1].start > rest[tail - 1].start;

		symbols[--count] = from_head ? symbols[--head] : rest[--tail];
	}
}

void ks_symtab_settle(struct ks_symtab *table)
{
	struct ks_symbol *symbols = table->symbols.items;
	size_t kept = 0;

	if (table->unsorted)
		sort(symbols, table->symbols.len);
	table->unsorted = false;
	for (size_t i = 0; i < table->symbols.len; i++) {
		if (!kept || symbols[kept - 1].start != symbols[i].start)
			symbols[kept++] = symbols[i];
		else if (ks_symbol_is_better(&symbols[i], &symbols[kept - 1]))
			symbols[kept - 1] = symbols[i];
	}
	table->settled_len = table->symbols.len = kept;
}

const struct ks_symbol *ks_symtab_find(const struct ks_symtab *table, uint64_t address)
{
	const struct ks_symbol *symbol = table->symbols.items;
	size_t count = table->symbols.len;

	if (!count || address < symbol->start)
		return NULL;
	for (size_t half; (half = count / 2); count -= half) {
		/* A kernel's table misses the CPU's caches, so both next steps are prefetched. */
		__builtin_prefetch(&symbol[half / 2]);
		__builtin_prefetch(&symbol[half + half / 2]);
		symbol += symbol[half].start <= address ? half : 0;
	}
	return address - symbol->start < symbol->size ? symbol : NULL;
}
