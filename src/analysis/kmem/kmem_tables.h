/* kmem_tables.h - lays out the rows of `kmem stat`, by call site and by address. */
#pragma once
#include "analysis/kmem/kmem_rows.h"

#define KS_MIGRATE_TYPES 5

/* Adds a text table for each allocator, and one list of all their rows for JSON and CSV. */
void ks_kmem_add_tables(struct ks_section *section, struct ks_kmem_stats *stats,
			enum ks_kmem_view view);

const char *ks_allocator_name(enum ks_allocator allocator);

/* The last name stands for all higher types, whose numbers depend on the kernel's configuration. */
const char *ks_migrate_type_name(uint64_t type);
