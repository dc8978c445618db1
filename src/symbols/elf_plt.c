/* elf_plt.c - names the stubs through which a program calls into its libraries. */
#include "base/map.h"
#include "symbols/elf_file.h"
#include "symbols/plt_stub.h"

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

	const char *name = ks_arena_format(&plt->table->names, KS_PLT_NAME_FORMAT, target);

	ks_symtab_add(
		plt->table,
		(struct ks_symbol){ .start = address, .name = name, .size = size, .type = 't' });
}

static void decode_section(struct plt *plt, const char *name, const struct ks_map *targets)
{
	const struct ks_elf_section *section = ks_elf_section_named(plt->elf, name);
	struct ks_cursor code = ks_elf_content(plt->elf, section);
	struct ks_plt_stub stub;

	for (size_t at = 0; section && at < code.len; at += stub.size) {
		uint64_t address = section->header.sh_addr + at;

		if (ks_plt_stub_decode(plt->elf->header.e_machine,
				       (struct ks_span){ code.data + at, code.len - at }, address,
				       &stub))
			add_stub(plt, address, stub.size, ks_map_get(targets, stub.slot_address));
		else
			stub.size = KS_PLT_STUB_ALIGNMENT;
	}
}

static void add_decoded(struct plt *plt, struct slots *slots)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
	KS_SCOPED(ks_map) targets = { 0 };

	read_slots(plt, ".rela.dyn", true, slots);
	KS_VEC_FOR_EACH(slot, slots)
		if (slot->target)
			ks_map_put(&targets, slot->address, (void *)slot->target);
	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		decode_section(plt, names[i], &targets);
}

/* On other architectures stubs follow a header in slot order. The section's size must agree. */
static void add_in_order(struct plt *plt, const struct slots *slots)
{
	static const struct layout {
		uint16_t machine;
		uint32_t head, stub;
	} layouts[] = {
		{ EM_ARM, 20, 12 },  { EM_386, 16, 16 },       { EM_RISCV, 32, 16 },
		{ EM_S390, 32, 32 }, { EM_LOONGARCH, 32, 16 },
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
	if (elf->header.e_machine == EM_X86_64 || elf->header.e_machine == EM_AARCH64)
		add_decoded(&plt, &slots);
	else
		add_in_order(&plt, &slots);
	ks_symtab_settle(table);
	free(slots.items);
}
