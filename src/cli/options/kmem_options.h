/* kmem_options.h - the options of `perf kmem stat`, whose meaning depends on their order. */
#pragma once
#include "analysis/kmem/kmem.h"
#include "cli/options/options.h"

#define KS_MAX_SORT_KEYS_BYTES 256

/*
 * As in perf, -s and -l belong to the latest of --caller and --alloc, and -s also to the latest of
 * --slab and --page. Index 0 of each array stands for "none of them yet".
 */
struct ks_kmem_args {
	bool allocators[1 + KS_ALLOCATORS], views[1 + KS_KMEM_VIEWS];
	size_t allocator, view;
	char sort_keys[1 + KS_ALLOCATORS][1 + KS_KMEM_VIEWS][KS_MAX_SORT_KEYS_BYTES];
	struct {
		bool given;
		uint64_t count;
	} lines[1 + KS_KMEM_VIEWS];
	bool replaced_lines, live, raw_ip;
};

/* These fill a struct ks_kmem_args. */
extern const struct ks_option ks_kmem_table_options[];

/* With @needs_table, the callers are shown if no table was named. The result points into @tables.
 */
struct ks_kmem_options ks_kmem_args_resolve(const struct ks_kmem_args *tables, bool needs_table,
					    const struct ks_header *header);
