/* elf.h - build-ids and function names of ELF programs, libraries, kernels and modules. */
#pragma once
#include "base/build_id.h"
#include "symbols/kallsyms.h"
#include "symbols/root.h"

struct ks_elf;

/* A file may be of any class and byte order, and compressed with gzip, xz or zstd. */
KS_MUST_CHECK int ks_elf_open(const char *path, struct ks_elf **out, struct ks_error *err);
KS_MUST_CHECK int ks_elf_open_in(struct ks_root root, const char *path, struct ks_elf **out,
				 struct ks_error *err);
/* Takes ownership of @bytes, even on failure. @name is used in messages, and is copied. */
KS_MUST_CHECK int ks_elf_open_memory(struct ks_buf *bytes, const char *name, struct ks_elf **out,
				     struct ks_error *err);
/* The vdso of the running kernel, or NULL. */
struct ks_elf *ks_elf_open_own_vdso(void);
void ks_elf_free(struct ks_elf *elf);
KS_DEFINE_AUTO(ks_elf)

bool ks_is_elf(struct ks_span start);

const char *ks_elf_name(const struct ks_elf *elf);
struct ks_build_id ks_elf_build_id(const struct ks_elf *elf);
/* The result is empty if @path cannot be read, is no ELF file, or has no build-id. */
struct ks_build_id ks_file_build_id(struct ks_root root, const char *path);
/* Whether the file has a .symtab, and not only a .dynsym. */
bool ks_elf_has_symtab(const struct ks_elf *elf);

/* Returns the content of a section, which is borrowed. It is empty if there is none. */
struct ks_span ks_elf_section_bytes(const struct ks_elf *elf, const char *name);

/* Returns the file name in .gnu_debuglink (borrowed) and sets *crc, or returns NULL. */
const char *ks_elf_debug_link(const struct ks_elf *elf, uint32_t *crc);
uint32_t ks_elf_crc(const struct ks_elf *elf);
/* Opens the MiniDebugInfo (.gnu_debugdata) that Fedora puts in stripped files, or returns NULL. */
struct ks_elf *ks_elf_open_mini_debug(const struct ks_elf *elf);

/*
 * Adds each function and PLT stub, and settles @table. Names are copied. One of the files may be
 * NULL. Addresses are offsets in the program's file, or from the start of a module's code.
 */
void ks_elf_read_symbols(const struct ks_elf *image, const struct ks_elf *debug,
			 struct ks_symtab *table);

/* Whether a symbol's name is one to show, and no mark of the assembler's. */
bool ks_is_symbol_name(const char *name);
/* Returns the type of a symbol among code, by its st_info: T, t or W, or d if it is data. */
char ks_code_symbol_type(uint8_t info);

/* Reads the symbols of a vmlinux, at their link-time addresses. */
KS_MUST_CHECK int ks_elf_read_kernel(const struct ks_elf *elf, struct ks_kallsyms **out,
				     struct ks_error *err);

/* These give the file's own bytes, after any decompression. Reading fails beyond its end. */
uint64_t ks_elf_size(const struct ks_elf *elf);
bool ks_elf_read(const struct ks_elf *elf, uint64_t offset, void *to, size_t size);
