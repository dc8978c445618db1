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
	int fd; /* -1 if the file is in @bytes */
	struct ks_buf bytes;
	Elf *handle;
	GElf_Ehdr header;
	KS_VEC(struct ks_elf_section) sections; /* by index */
	KS_VEC(GElf_Phdr) loads;
};

/* Takes over @fd, which may be negative. Returns NULL unless it is an uncompressed ELF file. */
struct ks_elf *ks_elf_of_plain_file(int fd);

/* These return the first matching section, or NULL. */
const struct ks_elf_section *ks_elf_section_named(const struct ks_elf *elf, const char *name);
const struct ks_elf_section *ks_elf_section_of_type(const struct ks_elf *elf, uint32_t type);
const struct ks_elf_section *ks_elf_section_at(const struct ks_elf *elf, size_t index);

/* The cursor is empty if @section is NULL, or has no content in this file. */
struct ks_cursor ks_elf_content(const struct ks_elf *elf, const struct ks_elf_section *section);

/* Converts a link-time address to a file offset. Returns false if no segment holds it. */
bool ks_elf_to_offset(const struct ks_elf *elf, uint64_t *address);

/* Adds "NAME@plt" for each stub. @table is settled, and holds the file's other symbols. */
void ks_elf_add_plt(const struct ks_elf *elf, struct ks_symtab *table);
