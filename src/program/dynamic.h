/*
 * dynamic.h - finds the dynamic linker's tables by PT_DYNAMIC. Section headers would tell too, but
 * they lie at the file's end, which nothing reads to run a program.
 */
#pragma once
#include "program/table.h"

/* The offset of a table that the file lacks is KS_NOT_IN_IMAGE. */
struct ks_dynamic {
	uint64_t symbols_offset, hash_offset, gnu_hash_offset;
	struct ks_string_table names;
	struct {
		uint64_t offset, size;
	} plt_relocations, relocations;
	uint64_t relative_count; /* so many of @relocations come first and have no symbol */
};

/* Returns false if there is no such segment, or if it is in a hole. */
bool ks_dynamic_read(struct ks_image *image, struct ks_dynamic *out);

/* Finds the number of entries in .dynsym. Returns false if what would tell is in a hole. */
bool ks_dynamic_count_symbols(struct ks_image *image, const struct ks_dynamic *dynamic,
			      uint64_t *out);
