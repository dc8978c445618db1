/* elf_symbols.c - the symbol tables of an ELF file. */
#include "base/text.h"
#include "symbols/elf_file.h"

#define NOT_PLACED UINT64_MAX

/* One pass over a symbol table. */
struct reader {
	const struct ks_elf *elf;
	Elf_Data *entries;
	const char *names; /* a copy, which ends with a NUL */
	size_t names_len;
	int next;

	GElf_Sym sym;
	const char *name;
	const struct ks_elf_section *section;
};

static struct reader read_table(const struct ks_elf *elf, uint32_t type, struct ks_arena *arena)
{
	const struct ks_elf_section *table = ks_elf_section_of_type(elf, type);

	if (!table)
		return (struct reader){ 0 };

	struct ks_cursor names = ks_elf_content(elf, ks_elf_section_at(elf, table->header.sh_link));

	return (struct reader){
		.elf = elf,
		.entries = elf_getdata(table->handle, NULL),
		.names = ks_arena_copy(arena, names.data, names.len),
		.names_len = names.len,
	};
}

/* Arm's and RISC-V's $x and $d mark where code and data begin; .L1 is an assembler's own. */
static bool is_real_name(const char *name)
{
	return *name && *name != '$' && !ks_starts_with(name, ".L");
}

/* Steps to the next symbol that has a name, and lies in a section. */
static bool next_symbol(struct reader *reader)
{
	GElf_Sym *sym = &reader->sym;

	while (reader->entries && gelf_getsym(reader->entries, reader->next++, sym)) {
		reader->section = ks_elf_section_at(reader->elf, sym->st_shndx);
		reader->name = reader->names + KS_MIN(sym->st_name, reader->names_len);
		if (!reader->section || !is_real_name(reader->name))
			continue;
		/* The lowest bit tells Thumb code. */
		if (reader->elf->header.e_machine == EM_ARM &&
		    GELF_ST_TYPE(sym->st_info) == STT_FUNC)
			sym->st_value &= ~(uint64_t)1;
		return true;
	}
	return false;
}

/* As nm prints it, but with 'd' for all that is not code. */
static char type_letter(const struct reader *reader)
{
	int type = GELF_ST_TYPE(reader->sym.st_info), binding = GELF_ST_BIND(reader->sym.st_info);

	if (!(reader->section->header.sh_flags & SHF_EXECINSTR) ||
	    (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE))
		return 'd';
	if (binding == STB_WEAK)
		return 'W';
	return binding == STB_LOCAL ? 't' : 'T';
}

/*
 * Where the kernel puts each section of a module: the code one after another, in the file's order.
 * Init code goes elsewhere, and the size of a PLT is settled only at loading.
 */
static uint64_t *place_module_sections(const struct ks_elf *elf)
{
	uint64_t *starts = ks_calloc(elf->sections.len + 1, sizeof(*starts)), end = 0;
	bool lost_track = false;

	for (size_t i = 0; i < elf->sections.len; i++) {
		const struct ks_elf_section *section = &elf->sections.items[i];
		uint64_t alignment = KS_MAX(section->header.sh_addralign, 1);

		starts[i] = NOT_PLACED;
		lost_track |= !strcmp(section->name, ".plt");
		if (lost_track || !(section->header.sh_flags & SHF_EXECINSTR) ||
		    ks_starts_with(section->name, ".init"))
			continue;
		starts[i] = KS_ALIGN_UP(end, alignment);
		end = starts[i] + section->header.sh_size;
	}
	return starts;
}

struct harvest {
	/* The file whose segments turn addresses into offsets; NULL keeps the addresses. */
	const struct ks_elf *layout;
	struct ks_symtab *table;
	KS_VEC(struct ks_symbol) labels; /* no size was given: each reaches to its section's end */
};

static void harvest_table(struct harvest *harvest, const struct ks_elf *elf, uint32_t type)
{
	struct reader reader = read_table(elf, type, &harvest->table->names);
	KS_AUTO_FREE uint64_t *starts =
		elf->header.e_type == ET_REL ? place_module_sections(elf) : NULL;

	while (next_symbol(&reader)) {
		const GElf_Shdr *section = &reader.section->header;
		struct ks_symbol symbol = { .start = reader.sym.st_value,
					    .name = reader.name,
					    .type = type_letter(&reader) };
		uint64_t inside = symbol.start - (starts ? 0 : section->sh_addr);

		if (symbol.type == 'd' || inside >= section->sh_size ||
		    (starts ? starts[reader.sym.st_shndx] == NOT_PLACED
			    : harvest->layout && !ks_elf_to_offset(harvest->layout, &symbol.start)))
			continue;
		symbol.start += starts ? starts[reader.sym.st_shndx] : 0;
		symbol.size = (uint32_t)KS_MIN(reader.sym.st_size ?: section->sh_size - inside,
					       UINT32_MAX);
		if (reader.sym.st_size)
			ks_symtab_add(harvest->table, symbol);
		/* The dynamic table leaves functions out, whose code a label would then claim. */
		else if (type == SHT_SYMTAB)
			KS_VEC_PUSH(&harvest->labels, symbol);
	}
}

/* A label counts only outside every function, and up to the next symbol. */
static void add_labels(struct harvest *harvest)
{
	struct ks_symtab *table = harvest->table;
	size_t kept = 0;

	ks_symtab_settle(table);
	KS_VEC_FOR_EACH(label, &harvest->labels)
		if (!ks_symtab_find(table, label->start))
			harvest->labels.items[kept++] = *label;
	for (size_t i = 0; i < kept; i++)
		ks_symtab_add(table, harvest->labels.items[i]);
	ks_symtab_settle(table);
	for (size_t i = 1; i < table->symbols.len; i++) {
		struct ks_symbol *symbol = &table->symbols.items[i - 1];

		symbol->size = (uint32_t)KS_MIN(symbol->size, symbol[1].start - symbol->start);
	}
}

void ks_elf_read_symbols(const struct ks_elf *image, const struct ks_elf *debug,
			 struct ks_symtab *table)
{
	struct harvest harvest = { .layout = image ?: debug, .table = table };

	if (debug)
		harvest_table(&harvest, debug, SHT_SYMTAB);
	if (image) {
		harvest_table(&harvest, image, SHT_SYMTAB);
		harvest_table(&harvest, image, SHT_DYNSYM);
	}
	add_labels(&harvest);
	free(harvest.labels.items);
	if (image)
		ks_elf_add_plt(image, table);
}

/* Any other kernel is a program that runs where it was linked, and its functions have sizes. */
static int read_other_kernel(const struct ks_elf *elf, struct ks_kallsyms **out,
			     struct ks_error *err)
{
	KS_AUTO(ks_kallsyms) syms = ks_kallsyms_new();
	struct harvest harvest = { .table = &syms->table };

	if (elf->header.e_type != ET_EXEC || ks_elf_section_named(elf, ".interp"))
		return ks_fail(
			err, -EBADMSG,
			"it is an ELF file, but no kernel: it has no fixed addresses, or needs "
			"a dynamic linker; give a vmlinux or a copy of /proc/kallsyms");
	harvest_table(&harvest, elf, SHT_SYMTAB);
	add_labels(&harvest);
	free(harvest.labels.items);
	if (!syms->table.symbols.len)
		return ks_fail(err, -EBADMSG,
			       "it names no function; give a file that is not stripped");
	syms->build_id = ks_elf_build_id(elf);
	syms->as_linked = true;
	syms->is_linux = false;
	*out = KS_TAKE(syms);
	return 0;
}

int ks_elf_read_kernel(const struct ks_elf *elf, struct ks_kallsyms **out, struct ks_error *err)
{
	KS_AUTO(ks_kallsyms) syms = ks_kallsyms_new();
	struct reader reader = read_table(elf, SHT_SYMTAB, &syms->table.names);
	bool has_linux_banner = false;

	while (next_symbol(&reader)) {
		ks_kallsyms_add(syms, reader.sym.st_value, type_letter(&reader), reader.name, NULL);
		has_linux_banner |= !strcmp(reader.name, "linux_banner");
	}
	/* Other linker scripts use these names too, but no Linux lies below 1 GiB, except on s390.
	 */
	if ((syms->text ?: syms->stext) < 1u << 30 &&
	    !((syms->text || syms->stext) && has_linux_banner))
		return read_other_kernel(elf, out, err);
	KS_TRY(ks_kallsyms_settle(syms, err));
	syms->build_id = ks_elf_build_id(elf);
	syms->as_linked = true;
	*out = KS_TAKE(syms);
	return 0;
}
