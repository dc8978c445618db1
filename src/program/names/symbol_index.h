/*
 * symbol_index.h - the functions in an image's .dynsym, .symtab and .gnu_debugdata, by offset.
 *
 * It takes 12 bytes for each, and reads a name only when that is asked for. The names are those
 * that ks_elf_read_symbols() gives, except that another alias stands in for one in a hole.
 */
#pragma once
#include "program/names/functions.h"
#include "program/table.h"

struct ks_symbol_index;

struct ks_symbol_index *ks_symbol_index_new(struct ks_image *image);
void ks_symbol_index_free(struct ks_symbol_index *index);
size_t ks_symbol_index_bytes(const struct ks_symbol_index *index);

/* Finds the symbol whose size covers @offset. Its name is NULL if that is in a hole. */
bool ks_symbol_index_find(struct ks_symbol_index *index, uint64_t offset, struct ks_function *out);

/*
 * After that has failed, finds the symbol with no size that comes last before @offset, as assembly
 * code has. It is taken to reach to the next symbol, or to the end of its section.
 */
bool ks_symbol_index_find_label(struct ks_symbol_index *index, uint64_t offset,
				struct ks_function *out);
