/* elf_plt.c - names the stubs through which a program calls into its libraries. */
#include "base/map.h"
#include "symbols/elf_file.h"

#define MAX_NAME_BYTES 1024

/* A relocation, which fills in the address that one stub jumps to. */
struct slot {
	uint64_t address;
	const char *target; /* NULL if unknown */
};

struct slots {
	struct slot *items;
	size_t len, cap;
};

struct plt {
	const struct ks_elf *elf;
	struct ks_symtab *table;
};

static const char *target_of(const struct plt *plt, const struct ks_elf_section *symbols,
			     const GElf_Rela *relocation)
{
	uint64_t resolver = (uint64_t)relocation->r_addend;
	int index = (int)GELF_R_SYM(relocation->r_info);
	GElf_Sym sym;

	if (index)
		return symbols && gelf_getsym(elf_getdata(symbols->handle, NULL), index, &sym)
			       ? elf_strptr(plt->elf->handle, symbols->header.sh_link, sym.st_name)
			       : NULL;

	/* An IFUNC relocation has no symbol, and gives the address of its resolver. */
	const struct ks_symbol *symbol =
		ks_elf_to_offset(plt->elf, &resolver) ? ks_symtab_find(plt->table, resolver) : NULL;

	return symbol && symbol->start == resolver ? symbol->name : NULL;
}

static bool get_relocation(Elf_Data *data, int index, GElf_Rela *out)
{
	GElf_Rel plain;

	if (data->d_type == ELF_T_RELA)
		return gelf_getrela(data, index, out);
	if (!gelf_getrel(data, index, &plain))
		return false;
	*out = (GElf_Rela){ .r_offset = plain.r_offset, .r_info = plain.r_info };
	return true;
}

static void read_slots(const struct plt *plt, const char *name, bool named_only,
		       struct slots *slots)
{
	const struct ks_elf_section *section = ks_elf_section_named(plt->elf, name);
	Elf_Data *data = section ? elf_getdata(section->handle, NULL) : NULL;
	GElf_Rela relocation;

	if (!data)
		return;

	const struct ks_elf_section *symbols = ks_elf_section_at(plt->elf, section->header.sh_link);

	for (int i = 0; get_relocation(data, i, &relocation); i++)
		if (!named_only || GELF_R_SYM(relocation.r_info))
			KS_VEC_PUSH(slots, (struct slot){ relocation.r_offset,
							  target_of(plt, symbols, &relocation) });
}

/* Adding unsettles the table, so all slots must have been read by now. */
static void add_stub(struct plt *plt, uint64_t address, uint32_t size, const char *target)
{
	if (!target || !*target || !ks_elf_to_offset(plt->elf, &address))
		return;

	const char *name = ks_arena_format(&plt->table->names, "%.*s@plt", MAX_NAME_BYTES, target);

	ks_symtab_add(
		plt->table,
		(struct ks_symbol){ .start = address, .name = name, .size = size, .type = 't' });
}

/* x86-64 has many PLT layouts, but each stub has "jmp *SLOT(%rip)" near its start. */
static void add_x86_64_stubs(struct plt *plt, const char *name, const struct ks_map *targets)
{
	static const uint8_t jump[] = { 0xff, 0x25 }, endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa },
			     bnd = 0xf2;
	const struct ks_elf_section *section = ks_elf_section_named(plt->elf, name);
	struct ks_cursor code = ks_elf_content(plt->elf, section);
	uint32_t size = section && section->header.sh_entsize == 8 ? 8 : 16;

	for (const uint8_t *stub; section && (stub = ks_cursor_bytes(&code, size));) {
		uint64_t address = section->header.sh_addr + code.pos - size;
		size_t at = memcmp(stub, endbr64, sizeof(endbr64)) ? 0 : sizeof(endbr64);

		at += stub[at] == bnd;
		if (at + 6 > size || memcmp(stub + at, jump, sizeof(jump)) != 0)
			continue;

		int64_t distance = (int32_t)ks_load_u32(stub + at + 2, code.swap);

		add_stub(plt, address, size,
			 ks_map_get(targets, address + at + 6 + (uint64_t)distance));
	}
}

static void add_x86_64(struct plt *plt, struct slots *slots)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
	KS_SCOPED(ks_map) targets = { 0 };

	read_slots(plt, ".rela.dyn", true, slots);
	KS_VEC_FOR_EACH(slot, slots)
		if (slot->target)
			ks_map_put(&targets, slot->address, (void *)slot->target);
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		add_x86_64_stubs(plt, names[i], &targets);
}

/* On other architectures stubs follow a header in slot order. The section's size picks a layout. */
static void add_in_order(struct plt *plt, const struct slots *slots)
{
	static const struct layout {
		uint16_t machine;
		uint32_t head, stub;
	} layouts[] = {
		{ EM_AARCH64, 32, 16 },	  { EM_AARCH64, 32, 24 }, { EM_ARM, 20, 12 },
		{ EM_386, 16, 16 },	  { EM_RISCV, 32, 16 },	  { EM_S390, 32, 32 },
		{ EM_LOONGARCH, 32, 16 },
	};
	const struct ks_elf_section *section = ks_elf_section_named(plt->elf, ".plt");

	for (const struct layout *layout = layouts;
	     section && layout < layouts + KS_ARRAY_LEN(layouts); layout++) {
		if (layout->machine != plt->elf->header.e_machine ||
		    section->header.sh_size != layout->head + slots->len * layout->stub)
			continue;
		for (size_t i = 0; i < slots->len; i++)
			add_stub(plt, section->header.sh_addr + layout->head + i * layout->stub,
				 layout->stub, slots->items[i].target);
	}
}

void ks_elf_add_plt(const struct ks_elf *elf, struct ks_symtab *table)
{
	struct plt plt = { .elf = elf, .table = table };
	struct slots slots = { 0 };

	read_slots(&plt, ".rela.plt", false, &slots);
	read_slots(&plt, ".rel.plt", false, &slots);
	if (elf->header.e_machine == EM_X86_64)
		add_x86_64(&plt, &slots);
	else
		add_in_order(&plt, &slots);
	ks_symtab_settle(table);
	free(slots.items);
}
