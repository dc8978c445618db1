#include "symbols/jit_map.h"

#include "base/map.h"

static bool parse_line(char *line, struct ks_symbol *symbol)
{
	char *size_at, *name;

	*symbol = (struct ks_symbol){ .start = strtoull(line, &size_at, 16), .type = 'T' };

	uint64_t size = strtoull(size_at, &name, 16);

	if (name == size_at || *name != ' ')
		return false;
	name[strcspn(name, "\r")] = '\0';
	symbol->name = name + strspn(name, " ");
	symbol->size = (uint32_t)KS_MIN(size, UINT32_MAX);
	return size && *symbol->name;
}

void ks_jit_map_parse(char *text, struct ks_symtab *table)
{
	KS_VEC(struct ks_symbol) listed = { 0 };
	KS_SCOPED(ks_map) seen = { 0 };
	struct ks_symbol symbol;

	for (char *line; (line = strsep(&text, "\n"));)
		if (parse_line(line, &symbol))
			KS_VEC_PUSH(&listed, symbol);

	/* A JIT reuses memory and its list has no times, so the last name for an address wins. */
	while (listed.len) {
		symbol = listed.items[--listed.len];
		if (ks_map_get(&seen, symbol.start))
			continue;
		ks_map_put(&seen, symbol.start, table);
		symbol.name = ks_arena_strdup(&table->names, symbol.name);
		ks_symtab_add(table, symbol);
	}
	free(listed.items);
	ks_symtab_settle(table);
}
