/*
 * ram_files.h - the files that a VMM maps as its guest's RAM, such as a snapshot. Where the VMM
 * has no copy of its own, a page holds what its file does, and reading that maps nothing.
 */
#pragma once
#include "base/vec.h"

struct ks_ram_file;

/* A range of the VMM's addresses, all of which one file backs, or none does. */
struct ks_ram_extent {
	uint64_t end_hva;
	const struct ks_ram_file *file; /* NULL if there is none that we can read */
	uint64_t offset;		/* in @file, of the address that was asked for */
	bool is_shared;			/* the VMM never has a copy of its own */
};

/* Set @pid and leave the rest zeroes. */
struct ks_ram_files {
	int32_t pid;
	KS_VEC(struct ks_file_mapping) mappings; /* by address */
	KS_VEC(struct ks_ram_file *) files;
	uint64_t listed_ns; /* when @mappings were read; or 0 */
};

void ks_ram_files_fini(struct ks_ram_files *files);

/* Reads the VMM's mappings again. The first look-up does so by itself. */
void ks_ram_files_list(struct ks_ram_files *files);

/* The extent's file is valid until the next call. */
struct ks_ram_extent ks_ram_files_find(struct ks_ram_files *files, uint64_t hva);

/*
 * Tells for each of @count pages from @offset on whether it may be read: it lies within the file,
 * and would not have to be swapped in. @count is at most KS_RAM_BATCH_PAGES.
 */
void ks_ram_file_readable(const struct ks_ram_file *file, uint64_t offset, size_t count, bool *out);

bool ks_ram_file_read(const struct ks_ram_file *file, uint64_t offset, void *to, size_t size);
