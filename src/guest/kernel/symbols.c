#include "guest/kernel/symbols.h"

#define MIB ((size_t)1 << 20)
#define MAX_FUNCTION_BYTES 16384
#define MAX_FUNCTION_PARTS 8

static bool measure_within(const struct ks_ram *ram, uint64_t tokens_gpa, size_t before,
			   size_t after, struct ks_table_extent *out)
{
	const size_t page = KS_SPARSE_PAGE_BYTES;
	uint64_t gpa = (tokens_gpa - KS_MIN(tokens_gpa, before)) / page * page;
	size_t tokens_at = tokens_gpa - gpa, size = KS_ALIGN_UP(tokens_at + after, page);
	KS_AUTO_FREE uint8_t *bytes = ks_alloc_large(size);
	KS_AUTO_FREE bool *absent = NULL;
	struct ks_kallsyms_extent found;

	if (ks_ram_read_some(ram, gpa, bytes, size) < size)
		absent = ks_calloc(size / page, sizeof(*absent));
	/* An absent page has read as zeroes, so few others need to be asked about. */
	for (size_t i = 0; absent && i < size / page; i++)
		absent[i] = !ks_guest_uint(bytes + i * page, 8) &&
			    ks_ram_absent_bytes(ram, gpa + i * page, page);
	if (!ks_kallsyms_measure(&(struct ks_sparse){ { bytes, size }, .absent = absent },
				 tokens_at, &found))
		return false;
	*out = (struct ks_table_extent){ tokens_at - found.start, found.end - found.start,
					 found.base_at ? found.base_at - found.start : 0 };
	return true;
}

static bool measure(const struct ks_ram *ram, uint64_t tokens_gpa, struct ks_table_extent *out)
{
	return measure_within(ram, tokens_gpa, 4 * MIB, MIB, out) ||
	       measure_within(ram, tokens_gpa, 24 * MIB, 8 * MIB, out);
}

static void free_symbols(void *parsed)
{
	struct ks_guest_symbols *symbols = parsed;

	ks_kallsyms_free(symbols->functions);
	ks_kallsyms_list_fini(&symbols->list);
	free(symbols);
}

/* The copy has no base, so the addresses count from the nominal one. */
static void *parse(const struct ks_guest_copy *copy)
{
	struct ks_guest_symbols *symbols = KS_NEW(struct ks_guest_symbols);

	if (!ks_kallsyms_decode_sparse(&copy->content, copy->extent.before, &symbols->list)) {
		free(symbols);
		return NULL;
	}
	symbols->is_complete = true;
	KS_VEC_FOR_EACH(entry, &symbols->list.entries)
		symbols->is_complete &= entry->name_len || entry->type;
	if (symbols->list.floating)
		ks_kallsyms_list_move(&symbols->list, KS_KALLSYMS_NOMINAL_BASE);
	if (ks_kallsyms_list_index(&symbols->list, &symbols->functions, NULL))
		symbols->functions = NULL;
	return symbols;
}

bool ks_guest_symbols_update(struct ks_guest_kernel *kernel)
{
	static const struct ks_table_kind kind = { measure, parse, free_symbols };
	static const struct ks_guest_symbols none;

	if (!ks_guest_copy_update(&kernel->kallsyms_copy, &kind, &kernel->ram, kernel->tokens_gpa,
				  0))
		return false;
	kernel->symbols = kernel->kallsyms_copy->parsed ?: &none;
	return true;
}

static uint64_t size_of(const struct ks_kallsyms_list *list, const struct ks_kallsyms_entry *entry)
{
	for (const struct ks_kallsyms_entry *next = entry;
	     next < list->entries.items + list->entries.len; next++)
		if (next->address != entry->address)
			return next->name_len ? next->address - entry->address : 0;
	return 0;
}

static const struct ks_kallsyms_entry *find_entry(const struct ks_kallsyms_list *list,
						  const char *name)
{
	size_t len = strlen(name);

	KS_VEC_FOR_EACH(entry, &list->entries)
		if (entry->name_len == len && !strcmp(ks_kallsyms_entry_name(list, entry), name))
			return entry;
	return NULL;
}

uint64_t ks_guest_symbol_range(const struct ks_guest_kernel *kernel, const char *name,
			       uint64_t *size)
{
	const struct ks_kallsyms_entry *entry = find_entry(&kernel->symbols->list, name);

	*size = entry ? size_of(&kernel->symbols->list, entry) : 0;
	return entry ? ks_kallsyms_shifted(entry->address, kernel->shift) : 0;
}

const char *ks_guest_symbol_at(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	const struct ks_kallsyms_list *list = &kernel->symbols->list;
	const struct ks_kallsyms_entry *entry = list->entries.items,
				       *end = entry + list->entries.len;

	for (size_t count = list->entries.len; count;) {
		size_t half = count / 2;
		bool is_below = ks_kallsyms_shifted(entry[half].address, kernel->shift) < gva;

		entry += is_below ? half + 1 : 0;
		count = is_below ? count - half - 1 : half;
	}
	if (entry == end || !entry->name_len ||
	    ks_kallsyms_shifted(entry->address, kernel->shift) != gva)
		return NULL;
	return ks_kallsyms_entry_name(list, entry);
}

uint64_t ks_guest_per_cpu_symbol(const struct ks_guest_kernel *kernel, const char *name)
{
	static const char *const anchors[] = { "pcpu_hot", "current_task", "__entry_task" };
	uint32_t offset = ks_btf_per_cpu_offset(kernel->btf, name), anchor = KS_BTF_ABSENT;

	for (size_t i = 0; anchor == KS_BTF_ABSENT && i < KS_ARRAY_LEN(anchors); i++)
		anchor = ks_btf_per_cpu_offset(kernel->btf, anchors[i]);
	return kernel->at.current_task && KS_HAS_MEMBERS(offset, anchor)
		       ? kernel->at.current_task - anchor + offset
		       : 0;
}

static uint64_t exported_symbol(const struct ks_guest_kernel *kernel, const char *name)
{
	KS_SCOPED(ks_kallsyms_list) exports = { 0 };

	ks_exports_read(kernel, NULL, kernel->exports, &exports);

	const struct ks_kallsyms_entry *entry = find_entry(&exports, name);

	return entry ? entry->address : 0;
}

uint64_t ks_guest_symbol(const struct ks_guest_kernel *kernel, const char *name)
{
	uint64_t size;

	return ks_guest_symbol_range(kernel, name, &size) ?: ks_known_symbol(&kernel->at, name)
	       ?: exported_symbol(kernel, name) ?: ks_guest_per_cpu_symbol(kernel, name);
}

uint64_t ks_guest_function_references(const struct ks_guest_kernel *kernel, const char *name,
				      struct ks_references *out)
{
	const struct ks_kallsyms_list *list = &kernel->symbols->list;
	size_t len = strlen(name), parts = 0;
	uint8_t code[MAX_FUNCTION_BYTES];
	uint64_t first = 0;

	KS_VEC_FOR_EACH(entry, &list->entries) {
		const char *found = ks_kallsyms_entry_name(list, entry);

		if (entry->name_len < len || *found != *name || memcmp(found, name, len) != 0 ||
		    (found[len] && found[len] != '.') || parts++ >= MAX_FUNCTION_PARTS)
			continue;

		uint64_t gva = entry->address + kernel->shift;
		size_t size = KS_MIN(size_of(list, entry), sizeof(code));

		first = first ?: gva;
		if (ks_guest_image_read(kernel, gva, code, size))
			kernel->arch->find_references((struct ks_span){ code, size }, gva, out);
	}
	return first;
}
