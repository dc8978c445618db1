/* exports.h - a table of the symbols that the kernel or a module exports to modules. */
#pragma once
#include "guest/memory/paging.h"
#include "symbols/kallsyms_tables.h"

struct ks_guest_kernel;

/* An array of struct kernel_symbol. From Linux 4.19 its members count from their own addresses. */
struct ks_exports {
	uint64_t gva;
	uint32_t count, entry_bytes;
};

/*
 * Fills an empty list, which stays empty unless all of the table can be read. It is read through
 * @space, or with NULL from the kernel's image.
 */
void ks_exports_read(const struct ks_guest_kernel *kernel, struct ks_vspace *space,
		     struct ks_exports exports, struct ks_kallsyms_list *out);

/* Returns the whole table around the entry of the image at @gva, or one with no entries. */
struct ks_exports ks_exports_around(const struct ks_guest_kernel *kernel, uint64_t gva);
