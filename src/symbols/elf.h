/* elf.h - build-ids and function names of ELF programs and libraries. */
#pragma once
#include "base/build_id.h"
#include "base/error.h"
#include "symbols/symtab.h"

struct ks_elf;

KS_MUST_CHECK int ks_elf_open(const char *path, struct ks_elf **out, struct ks_error *err);
void ks_elf_free(struct ks_elf *elf);
KS_DEFINE_AUTO(ks_elf)

struct ks_build_id ks_elf_build_id(const struct ks_elf *elf);

/* Adds each function at its offset in the file, and settles @table. Names are copied. */
void ks_elf_read_symbols(const struct ks_elf *elf, struct ks_symtab *table);
