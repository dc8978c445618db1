#include "guest/kernel/symbols.h"

uint64_t ks_guest_symbol_range(const struct ks_guest_kernel *kernel, const char *name,
			       uint64_t *size)
{
	const struct ks_kallsyms_list *list = &kernel->symbols;
	size_t len = strlen(name);

	*size = 0;
	KS_VEC_FOR_EACH(entry, &list->entries) {
		if (entry->name_len != len ||
		    strcmp(ks_kallsyms_entry_name(list, entry), name) != 0)
			continue;
		for (const struct ks_kallsyms_entry *next = entry;
		     !*size && next < list->entries.items + list->entries.len; next++)
			*size = next->address - entry->address;
		return entry->address;
	}
	return 0;
}

uint64_t ks_guest_symbol(const struct ks_guest_kernel *kernel, const char *name)
{
	uint64_t size;

	return ks_guest_symbol_range(kernel, name, &size);
}
