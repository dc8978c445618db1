#include "guest/kernel/modules.h"

#include <ctype.h>
#include <elf.h>
#include <xxhash.h>

#define MAX_MODULES 2048
#define MAX_MODULE_SYMBOLS (1u << 19)
#define MAX_MODULE_NAMES_BYTES ((size_t)32 << 20)
#define MAX_BPF_PROGRAMS 16384
#define MAX_NAME_BYTES 512
#define MODULE_STATE_LIVE 0

static uint64_t pointer_member(struct ks_guest_kernel *kernel, uint64_t gva, uint32_t offset)
{
	return offset == KS_BTF_ABSENT ? 0 : ks_vspace_u64(&kernel->space, gva + offset);
}

static uint32_t int_member(struct ks_guest_kernel *kernel, uint64_t gva, uint32_t offset)
{
	return offset == KS_BTF_ABSENT ? 0 : ks_vspace_u32(&kernel->space, gva + offset);
}

/* Returns false for a module that is still loading, or is being removed. */
static bool read_module(struct ks_guest_kernel *kernel, uint64_t gva, struct ks_guest_module *out)
{
	const __auto_type at = &kernel->layout.module;
	uint64_t sysfs_node = pointer_member(kernel, gva, at->sysfs_node);

	memset(out, 0, sizeof(*out));
	out->gva = gva;
	out->load_id = sysfs_node ? pointer_member(kernel, sysfs_node, kernel->layout.sysfs_id) : 0;
	out->text_gva = pointer_member(kernel, gva, at->text);
	out->text_size = int_member(kernel, gva, at->text_size);
	out->orc_ips_gva = pointer_member(kernel, gva, at->orc_ips);
	out->orc_entries_gva = pointer_member(kernel, gva, at->orc_entries);
	out->orc_count = int_member(kernel, gva, at->orc_count);
	return ks_vspace_string(&kernel->space, gva + at->name, out->name, sizeof(out->name)) &&
	       int_member(kernel, gva, at->state) == MODULE_STATE_LIVE;
}

static size_t read_program_name(struct ks_guest_kernel *kernel, uint64_t gva, char *name)
{
	return ks_vspace_string(&kernel->space, gva + kernel->layout.bpf.name, name,
				MAX_NAME_BYTES);
}

/* A program's name holds a hash of its instructions, so it differs from an earlier one's. */
static bool read_program(struct ks_guest_kernel *kernel, uint64_t gva, struct ks_guest_module *out)
{
	const __auto_type at = &kernel->layout.bpf;
	char name[MAX_NAME_BYTES];
	size_t len = read_program_name(kernel, gva, name);

	*out = (struct ks_guest_module){ .gva = gva, .name = "bpf", .is_bpf = true };
	out->load_id = XXH3_64bits(name, len);
	out->text_gva = pointer_member(kernel, gva, at->start);
	out->text_size = pointer_member(kernel, gva, at->end) - out->text_gva;
	return len && out->text_size <= UINT32_MAX;
}

bool ks_guest_lists_modules(const struct ks_guest_kernel *kernel)
{
	const __auto_type at = &kernel->layout.module;

	return kernel->at.modules &&
	       KS_HAS_MEMBERS(at->list, at->name, at->state, at->text, at->text_size);
}

bool ks_guest_modules_list(struct ks_guest_kernel *kernel, struct ks_guest_modules *out)
{
	const __auto_type bpf = &kernel->layout.bpf;
	struct ks_guest_list modules = ks_guest_list_at(kernel->at.modules, MAX_MODULES);
	struct ks_guest_list programs = ks_guest_list_at(kernel->at.bpf_programs, MAX_BPF_PROGRAMS);
	struct ks_guest_module found;

	modules.whole = !ks_guest_lists_modules(kernel);
	while (!modules.whole && ks_guest_list_next(kernel, &modules))
		if (read_module(kernel, modules.node - kernel->layout.module.list, &found))
			KS_VEC_PUSH(out, found);
	programs.whole =
		!programs.head || !KS_HAS_MEMBERS(bpf->start, bpf->end, bpf->name, bpf->list);
	while (!programs.whole && ks_guest_list_next(kernel, &programs))
		if (read_program(kernel, programs.node - bpf->list, &found))
			KS_VEC_PUSH(out, found);
	return modules.whole && programs.whole;
}

bool ks_guest_module_equal(const struct ks_guest_module *a, const struct ks_guest_module *b)
{
	return a->gva == b->gva && a->load_id == b->load_id && a->text_gva == b->text_gva &&
	       a->text_size == b->text_size && !strcmp(a->name, b->name);
}

bool ks_guest_module_is_loaded(struct ks_guest_kernel *kernel, const struct ks_guest_module *module)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t node = module->gva + (module->is_bpf ? layout->bpf.list : layout->module.list);
	struct ks_guest_module now;

	/* A module's struct lies in the module's own memory, which the next load maps anew. */
	ks_vspace_forget(&kernel->space);

	/* A struct that was freed keeps its content, but the list no longer leads back to it. */
	uint64_t next = ks_vspace_u64(&kernel->space, node);

	return ks_is_kernel_gva(next) && ks_vspace_u64(&kernel->space, next + 8) == node &&
	       (module->is_bpf ? read_program : read_module)(kernel, module->gva, &now) &&
	       ks_guest_module_equal(module, &now);
}

/* The letter of a module's symbol is a capital if it is exported, whatever its binding. */
static void mark_exports(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			 struct ks_kallsyms_list *list)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_exports table = {
		pointer_member(kernel, module->gva, layout->module.exports),
		int_member(kernel, module->gva, layout->module.export_count),
		KS_HAS_MEMBERS(layout->export_bytes) ? layout->export_bytes
						     : kernel->exports.entry_bytes,
	};
	KS_SCOPED(ks_kallsyms_list) exports = { 0 };
	KS_SCOPED(ks_interner) exported = { 0 };

	ks_exports_read(kernel, &kernel->space, table, &exports);
	KS_VEC_FOR_EACH(entry, &exports.entries)
		ks_intern(&exported, ks_kallsyms_entry_name(&exports, entry), entry->name_len);
	KS_VEC_FOR_EACH(entry, &list->entries) {
		uint32_t found = ks_interner_find(&exported, ks_kallsyms_entry_name(list, entry),
						  entry->name_len);

		entry->type =
			(char)(found == KS_NOT_INTERNED ? tolower : toupper)((uint8_t)entry->type);
	}
}

#define SYMBOL_FIELD(symbol, field)                                                                \
	ks_guest_uint((symbol) + offsetof(Elf64_Sym, field), sizeof(((Elf64_Sym *)0)->field))

/* The kernel does not keep the size of the string table, so it ends with the last name. */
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

/* Before Linux 5.2 a symbol's letter overwrites its info, or in 5.0 and 5.1 its size. */
static char letter_in(const uint8_t *symbol)
{
	uint8_t info = (uint8_t)SYMBOL_FIELD(symbol, st_info);
	uint64_t letter = info >= '?' ? info : SYMBOL_FIELD(symbol, st_size);

	return (char)(letter <= 'z' && isalpha((int)letter) ? letter : '?');
}

static void read_symbols(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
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
	    (KS_HAS_MEMBERS(at->types) &&
	     !ks_vspace_read_buf(&kernel->space, pointer_member(kernel, gva, at->types), count,
				 &types)) ||
	    !read_names(&kernel->space, pointer_member(kernel, gva, at->strings), &table,
			&out->names))
		return;

	for (size_t i = 0; i < count; i++) {
		const uint8_t *symbol = table.items + i * sizeof(Elf64_Sym);
		struct ks_kallsyms_entry entry = {
			.address = SYMBOL_FIELD(symbol, st_value),
			.name_at = (uint32_t)SYMBOL_FIELD(symbol, st_name),
			.type = (char)(types.len ? types.items[i] : letter_in(symbol)),
		};

		entry.name_len =
			(uint16_t)strnlen(ks_kallsyms_entry_name(out, &entry), MAX_NAME_BYTES);
		if (entry.name_len && entry.name_len < MAX_NAME_BYTES)
			KS_VEC_PUSH(&out->entries, entry);
	}
	mark_exports(kernel, module, out);
}

static void read_program_symbol(struct ks_guest_kernel *kernel,
				const struct ks_guest_module *program, struct ks_kallsyms_list *out)
{
	char name[MAX_NAME_BYTES];
	size_t len = read_program_name(kernel, program->gva, name);

	ks_buf_string(&out->names, name);
	KS_VEC_PUSH(&out->entries, (struct ks_kallsyms_entry){ .address = program->text_gva,
							       .name_len = (uint16_t)len,
							       .type = 't' });
}

void ks_guest_module_symbols(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			     struct ks_kallsyms_list *out)
{
	if (module->is_bpf)
		read_program_symbol(kernel, module, out);
	else
		read_symbols(kernel, module, out);
	/* If the module is gone, the symbols may be of the one that took its place. */
	if (!ks_guest_module_is_loaded(kernel, module))
		ks_kallsyms_list_fini(out);
}
