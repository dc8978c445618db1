/* elf_file.h - what the parts of the ELF reader share. Private to symbols/. */
#pragma once
#include <gelf.h>

#include "base/cursor.h"
#include "symbols/elf.h"

struct ks_elf_section {
	GElf_Shdr header;
	const char *name; /* "" if it has none */
	Elf_Scn *handle;
};

struct ks_elf {
	char *name;
	int fd; /* or -1, if it is in @bytes */
	struct ks_buf bytes;
	Elf *handle;
	GElf_Ehdr header;
	KS_VEC(struct ks_elf_section) sections; /* by index */
	KS_VEC(GElf_Phdr) loads;
};

/* The first such section, or NULL. */
const struct ks_elf_section *ks_elf_section_named(const struct ks_elf *elf, const char *name);
const struct ks_elf_section *ks_elf_section_of_type(const struct ks_elf *elf, uint32_t type);
const struct ks_elf_section *ks_elf_section_at(const struct ks_elf *elf, size_t index);

/* Empty if @section is NULL, or has no content in this file. */
struct ks_cursor ks_elf_content(const struct ks_elf *elf, const struct ks_elf_section *section);

/* Turns an address that the file was linked for into an offset. False if nothing loads there. */
bool ks_elf_to_offset(const struct ks_elf *elf, uint64_t *address);

/* Adds "NAME@plt" for each stub. @table is settled, and holds the file's other symbols. */
void ks_elf_add_plt(const struct ks_elf *elf, struct ks_symtab *table);
