#include "guest/modules.h"

#include <ctype.h>
#include <elf.h>

#include "base/text.h"

#define MAX_MODULES 2048
#define MAX_MODULE_SYMBOLS (1u << 19)
#define MAX_MODULE_NAMES_BYTES ((size_t)32 << 20)
#define MAX_BPF_PROGRAMS 16384
#define MAX_NAME_BYTES 512
#define MODULE_STATE_LIVE 0
#define EXPORT_PREFIX "__ksymtab_"

static uint64_t pointer_member(struct ks_guest_kernel *kernel, uint64_t gva, uint32_t offset)
{
	return offset == KS_BTF_ABSENT ? 0 : ks_vspace_u64(&kernel->space, gva + offset);
}

static uint32_t int_member(struct ks_guest_kernel *kernel, uint64_t gva, uint32_t offset)
{
	return offset == KS_BTF_ABSENT ? 0 : ks_vspace_u32(&kernel->space, gva + offset);
}

bool ks_guest_modules_list(struct ks_guest_kernel *kernel, struct ks_guest_modules *out)
{
	const __auto_type at = &kernel->layout.module;
	struct ks_guest_list list = ks_guest_list_at(kernel->at.modules, MAX_MODULES);

	if (!list.head || !KS_HAS_MEMBERS(at->list, at->name, at->state, at->text, at->text_size))
		return true;
	while (ks_guest_list_next(kernel, &list)) {
		uint64_t gva = list.node - at->list;

		if (int_member(kernel, gva, at->state) != MODULE_STATE_LIVE)
			continue;

		struct ks_guest_module *module = KS_VEC_ADD(out);

		module->gva = gva;
		module->text_gva = pointer_member(kernel, gva, at->text);
		module->text_size = int_member(kernel, gva, at->text_size);
		module->orc_ips_gva = pointer_member(kernel, gva, at->orc_ips);
		module->orc_entries_gva = pointer_member(kernel, gva, at->orc_entries);
		module->orc_count = int_member(kernel, gva, at->orc_count);
		if (!ks_vspace_string(&kernel->space, gva + at->name, module->name,
				      sizeof(module->name)))
			out->len--;
	}
	return list.whole;
}

/* The letter of a module's symbol is a capital if it is exported, whatever its binding. */
static void mark_exports(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			 struct ks_kallsyms_list *list)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t exports = pointer_member(kernel, module->gva, layout->module.exports);
	uint64_t size = (uint64_t)int_member(kernel, module->gva, layout->module.export_count) *
			layout->export_bytes;
	KS_SCOPED(ks_interner) exported = { 0 };

	KS_VEC_FOR_EACH(entry, &list->entries) {
		const char *name = ks_kallsyms_entry_name(list, entry);

		if (entry->address - exports < size && ks_starts_with(name, EXPORT_PREFIX))
			ks_intern(&exported, name + strlen(EXPORT_PREFIX),
				  entry->name_len - strlen(EXPORT_PREFIX));
	}
	KS_VEC_FOR_EACH(entry, &list->entries) {
		uint32_t found = ks_interner_find(&exported, ks_kallsyms_entry_name(list, entry),
						  entry->name_len);

		entry->type =
			(char)(found == KS_NOT_INTERNED ? tolower : toupper)((uint8_t)entry->type);
	}
}

#define SYMBOL_FIELD(symbol, field)                                                                \
	ks_guest_uint((symbol) + offsetof(Elf64_Sym, field), sizeof(((Elf64_Sym *)0)->field))

/* Nothing gives the size of the strings, but the last name's offset and length. */
static bool read_names(struct ks_vspace *space, uint64_t gva, const struct ks_buf *table,
		       struct ks_buf *out)
{
	char name[MAX_NAME_BYTES];
	size_t last = 0;

	for (size_t at = 0; at < table->len; at += sizeof(Elf64_Sym))
		last = KS_MAX(last, SYMBOL_FIELD(table->items + at, st_name));
	if (last > MAX_MODULE_NAMES_BYTES || !ks_vspace_read_buf(space, gva, last, out))
		return false;
	ks_vspace_string(space, gva + last, name, sizeof(name));
	ks_buf_string(out, name);
	return true;
}

void ks_guest_module_symbols(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			     struct ks_kallsyms_list *out)
{
	const __auto_type at = &kernel->layout.symbols;
	uint64_t gva = pointer_member(kernel, module->gva, kernel->layout.module.symbols);
	size_t count = int_member(kernel, gva, at->count);
	KS_SCOPED(ks_buf) table = { 0 };
	KS_SCOPED(ks_buf) types = { 0 };

	if (!gva || !count || count > MAX_MODULE_SYMBOLS ||
	    !ks_vspace_read_buf(&kernel->space, pointer_member(kernel, gva, at->table),
				count * sizeof(Elf64_Sym), &table) ||
	    !ks_vspace_read_buf(&kernel->space, pointer_member(kernel, gva, at->types), count,
				&types) ||
	    !read_names(&kernel->space, pointer_member(kernel, gva, at->strings), &table,
			&out->names))
		return;

	for (size_t i = 0; i < count; i++) {
		const uint8_t *symbol = table.items + i * sizeof(Elf64_Sym);
		struct ks_kallsyms_entry entry = {
			.address = SYMBOL_FIELD(symbol, st_value),
			.name_at = (uint32_t)SYMBOL_FIELD(symbol, st_name),
			.type = (char)types.items[i],
		};

		entry.name_len =
			(uint16_t)strnlen(ks_kallsyms_entry_name(out, &entry), MAX_NAME_BYTES);
		if (entry.name_len && entry.name_len < MAX_NAME_BYTES)
			KS_VEC_PUSH(&out->entries, entry);
	}
	mark_exports(kernel, module, out);
}

void ks_guest_bpf_symbols(struct ks_guest_kernel *kernel, struct ks_symtab *out)
{
	const __auto_type at = &kernel->layout.bpf;
	struct ks_guest_list list = ks_guest_list_at(kernel->at.bpf_programs, MAX_BPF_PROGRAMS);
	char name[MAX_NAME_BYTES];

	if (!list.head || !KS_HAS_MEMBERS(at->start, at->end, at->name, at->list))
		return;
	while (ks_guest_list_next(kernel, &list)) {
		uint64_t gva = list.node - at->list, start = pointer_member(kernel, gva, at->start);
		uint64_t size = pointer_member(kernel, gva, at->end) - start;

		if (size <= UINT32_MAX &&
		    ks_vspace_string(&kernel->space, gva + at->name, name, sizeof(name)))
			ks_symtab_add(out,
				      (struct ks_symbol){ start, ks_arena_strdup(&out->names, name),
							  (uint32_t)size, .type = 't' });
	}
}
