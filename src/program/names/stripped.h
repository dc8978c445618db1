/*
 * stripped.h - the functions that a file's symbol tables leave out: those with only an FDE, and
 * those in Go's own table. It keeps the few sections that describe them, so the file can be closed.
 */
#pragma once
#include "program/names/functions.h"
#include "symbols/elf.h"

struct ks_stripped;

/* Returns NULL if the file is of an unsupported kind. */
struct ks_stripped *ks_stripped_read(const struct ks_elf *elf);
void ks_stripped_free(struct ks_stripped *stripped);

/* As ks_functions_find(). It accepts NULL for @stripped. */
bool ks_stripped_find(struct ks_stripped *stripped, uint64_t offset, struct ks_function *out);
