/* kmem_tables.h - lays out the rows of `kmem stat`, by call site and by address. */
#pragma once
#include "analysis/kmem/kmem_rows.h"

#define KS_MIGRATE_TYPES 5

/* Adds the empty list of a view, which in JSON and CSV holds the rows of both allocators. */
struct ks_table *ks_kmem_add_list(struct ks_section *section, const struct ks_kmem_stats *stats,
				  enum ks_kmem_view view);

/* Adds one allocator's rows to @list, and as a table to the heading of @text. */
void ks_kmem_add_rows(struct ks_section *text, struct ks_table *list, struct ks_kmem_stats *stats,
		      enum ks_allocator allocator, enum ks_kmem_view view);

const char *ks_allocator_name(enum ks_allocator allocator);

/* The last name stands for all higher types, whose numbers depend on the kernel's configuration. */
const char *ks_migrate_type_name(uint64_t type);
