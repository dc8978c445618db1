#include "symbols/elf.h"

#include <gelf.h>
#include <pthread.h>

#include "base/file.h"

struct ks_elf {
	int fd;
	Elf *handle;
	KS_VEC(GElf_Phdr) segments;
};

static void start_libelf(void)
{
	elf_version(EV_CURRENT);
}

int ks_elf_open(const char *path, struct ks_elf **out, struct ks_error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	KS_AUTO(ks_elf) elf = KS_NEW(struct ks_elf);
	GElf_Phdr segment;

	pthread_once(&once, start_libelf);
	elf->fd = ks_open_regular(path, err);
	KS_TRY(elf->fd);
	/* Read, not mapped: the file may be replaced or cut while we look at it. */
	elf->handle = elf_begin(elf->fd, ELF_C_READ, NULL);
	if (!elf->handle || elf_kind(elf->handle) != ELF_K_ELF)
		return ks_fail(err, -EBADMSG, "%s is not an ELF file", path);
	for (int i = 0; gelf_getphdr(elf->handle, i, &segment); i++)
		KS_VEC_PUSH(&elf->segments, segment);
	*out = KS_TAKE(elf);
	return 0;
}

void ks_elf_free(struct ks_elf *elf)
{
	if (!elf)
		return;
	elf_end(elf->handle);
	ks_auto_close(&elf->fd);
	free(elf->segments.items);
	free(elf);
}

struct ks_build_id ks_elf_build_id(const struct ks_elf *elf)
{
	struct ks_build_id id = { 0 };
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; !id.len && (section = elf_nextscn(elf->handle, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_NOTE)
			continue;

		const Elf_Data *notes = elf_rawdata(section, NULL);

		if (notes)
			id = ks_build_id_from_notes(
				(struct ks_span){ notes->d_buf, notes->d_size });
	}
	return id;
}

static bool to_file_offset(const struct ks_elf *elf, uint64_t *address)
{
	KS_VEC_FOR_EACH(segment, &elf->segments) {
		if (segment->p_type == PT_LOAD && *address - segment->p_vaddr < segment->p_memsz) {
			*address += segment->p_offset - segment->p_vaddr;
			return true;
		}
	}
	return false;
}

static void read_table(const struct ks_elf *elf, Elf_Data *data, size_t names_section,
		       struct ks_symtab *table)
{
	GElf_Sym sym;

	for (int i = 0; data && gelf_getsym(data, i, &sym); i++) {
		int type = GELF_ST_TYPE(sym.st_info), binding = GELF_ST_BIND(sym.st_info);
		const char *name = elf_strptr(elf->handle, names_section, sym.st_name);
		struct ks_symbol symbol = {
			.start = sym.st_value,
			.size = (uint32_t)KS_MIN(sym.st_size, UINT32_MAX),
			.type = (char)(binding == STB_GLOBAL ? 'T'
				       : binding == STB_WEAK ? 'W'
							     : 't'),
		};

		if ((type != STT_FUNC && type != STT_GNU_IFUNC) || sym.st_shndx == SHN_UNDEF ||
		    !name || !*name || !to_file_offset(elf, &symbol.start))
			continue;
		symbol.name = ks_arena_strdup(&table->names, name);
		ks_symtab_add(table, symbol);
	}
}

void ks_elf_read_symbols(const struct ks_elf *elf, struct ks_symtab *table)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf->handle, section));)
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
			read_table(elf, elf_getdata(section, NULL), header.sh_link, table);
	ks_symtab_settle(table);
}
