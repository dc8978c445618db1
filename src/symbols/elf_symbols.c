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

/* Arm's and RISC-V's $x and $d are mapping symbols, and .L1 is a local label of the assembler. */
bool ks_is_symbol_name(const char *name)
{
	return *name && *name != '$' && !ks_starts_with(name, ".L");
}

char ks_code_symbol_type(uint8_t info)
{
	int type = GELF_ST_TYPE(info), binding = GELF_ST_BIND(info);

	if (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE)
		return 'd';
	if (binding == STB_WEAK)
		return 'W';
	return binding == STB_LOCAL ? 't' : 'T';
}

/* Steps to the next symbol that has a name, and lies in a section. */
static bool next_symbol(struct reader *reader)
{
	GElf_Sym *sym = &reader->sym;

	while (reader->entries && gelf_getsym(reader->entries, reader->next++, sym)) {
		reader->section = ks_elf_section_at(reader->elf, sym->st_shndx);
		reader->name = reader->names + KS_MIN(sym->st_name, reader->names_len);
		if (!reader->section || !ks_is_symbol_name(reader->name))
			continue;
		/* The lowest bit only marks Thumb code. */
		if (reader->elf->header.e_machine == EM_ARM &&
		    GELF_ST_TYPE(sym->st_info) == STT_FUNC)
			sym->st_value &= ~(uint64_t)1;
		return true;
	}
	return false;
}

/* Returns the symbol's type as nm prints it, but 'd' for everything that is not code. */
static char type_letter(const struct reader *reader)
{
	if (!(reader->section->header.sh_flags & SHF_EXECINSTR))
		return 'd';
	return ks_code_symbol_type(reader->sym.st_info);
}

/*
 * Returns each section's offset in a loaded module. The kernel lays out code sections in file
 * order. Init code goes elsewhere, and offsets after a .plt are unknown, as it is sized at load.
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

struct collector {
	/* The file whose segments turn addresses into offsets; NULL keeps the addresses. */
	const struct ks_elf *layout;
	struct ks_symtab *table;
	KS_VEC(struct ks_symbol) labels; /* symbols with no size; each spans its section's rest */
};

static void collect_symbols(struct collector *collector, const struct ks_elf *elf, uint32_t type)
{
	struct reader reader = read_table(elf, type, &collector->table->names);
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
			    : collector->layout &&
				      !ks_elf_to_offset(collector->layout, &symbol.start)))
			continue;
		symbol.start += starts ? starts[reader.sym.st_shndx] : 0;
		symbol.size = (uint32_t)KS_MIN(reader.sym.st_size ?: section->sh_size - inside,
					       UINT32_MAX);
		if (reader.sym.st_size)
			ks_symtab_add(collector->table, symbol);
		/* .dynsym omits functions, so a label from it would claim their code. */
		else if (type == SHT_SYMTAB)
			KS_VEC_PUSH(&collector->labels, symbol);
	}
}

/* Adds the labels that lie in no function, ends each at the next symbol, and frees their list. */
static void add_labels(struct collector *collector)
{
	struct ks_symtab *table = collector->table;
	size_t kept = 0;

	ks_symtab_settle(table);
	KS_VEC_FOR_EACH(label, &collector->labels)
		if (!ks_symtab_find(table, label->start))
			collector->labels.items[kept++] = *label;
	for (size_t i = 0; i < kept; i++)
		ks_symtab_add(table, collector->labels.items[i]);
	free(collector->labels.items);
	ks_symtab_settle(table);
	for (size_t i = 1; i < table->symbols.len; i++) {
		struct ks_symbol *symbol = &table->symbols.items[i - 1];

		symbol->size = (uint32_t)KS_MIN(symbol->size, symbol[1].start - symbol->start);
	}
}

void ks_elf_read_symbols(const struct ks_elf *image, const struct ks_elf *debug,
			 struct ks_symtab *table)
{
	struct collector collector = { .layout = image ?: debug, .table = table };

	if (debug)
		collect_symbols(&collector, debug, SHT_SYMTAB);
	if (image) {
		collect_symbols(&collector, image, SHT_SYMTAB);
		collect_symbols(&collector, image, SHT_DYNSYM);
	}
	add_labels(&collector);
	if (image)
		ks_elf_add_plt(image, table);
}

/* A kernel other than Linux is read as a static program whose functions have sizes. */
static int read_other_kernel(const struct ks_elf *elf, struct ks_kallsyms *syms,
			     struct ks_error *err)
{
	struct collector collector = { .table = &syms->table };

	if (elf->header.e_type != ET_EXEC || ks_elf_section_named(elf, ".interp"))
		return ks_fail(
			err, -EBADMSG,
			"it is an ELF file, but not a kernel: it has no fixed addresses, or needs "
			"a dynamic linker; give a vmlinux or a copy of /proc/kallsyms");
	collect_symbols(&collector, elf, SHT_SYMTAB);
	add_labels(&collector);
	if (!syms->table.symbols.len)
		return ks_fail(err, -EBADMSG,
			       "it names no function; give a file that is not stripped");
	syms->is_linux = false;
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
	/* Other kernels define _text too, but Linux lies below 1 GiB only on s390. */
	if (ks_kallsyms_text(syms) >= 1u << 30 || (ks_kallsyms_text(syms) && has_linux_banner)) {
		KS_TRY(ks_kallsyms_settle(syms, err));
	} else {
		ks_kallsyms_free(syms);
		syms = ks_kallsyms_new();
		KS_TRY(read_other_kernel(elf, syms, err));
	}
	syms->build_id = ks_elf_build_id(elf);
	syms->as_linked = true;
	*out = KS_TAKE(syms);
	return 0;
}
