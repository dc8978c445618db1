/* exit_lines.h - sums an exit table as a view asks, as input for rows and diffs. */
#pragma once
#include "analysis/exits/exit_table.h"

#define KS_MAX_EXIT_FLAGS 8

/* One future row. Keys that have the same name are summed, as perf does. */
struct ks_exit_line {
	struct ks_exit_owner owner;
	struct ks_vm_names vm;
	struct ks_exit_site site;
	const char *name;		     /* NULL in the sum of a VM or vCPU */
	uint64_t key;			     /* any one of the summed keys */
	const struct ks_device_map *devices; /* NULL unless its VMs agree on what it accesses */
	struct ks_exit_tally tally;
	uint64_t busy_count, busy_ns; /* without halts */
	uint64_t flag_counts[KS_MAX_EXIT_FLAGS];
};

struct ks_exit_lines {
	KS_VEC(struct ks_exit_line) list;
	struct ks_exit_tally all, busy; /* @busy leaves out halts */
	bool any_flags;
	struct ks_interner index, texts;
	struct ks_vm_labels labels;
};

void ks_exit_lines_gather(struct ks_exit_lines *lines, const struct ks_exit_table *table,
			  const struct ks_exit_view *view, const struct ks_scope *scope);
void ks_exit_lines_fini(struct ks_exit_lines *lines);

/* Returns a text bar, which has its full length where @count is @largest. */
struct ks_cell ks_exit_bar(uint64_t count, uint64_t largest);

/* Returns the symbol of @site, or else its address or mode. The cell may point into @text. */
struct ks_cell ks_exit_site_text(const struct ks_exit_site *site, struct ks_buf *text);
/* Returns the name and the meaning of @access. The cell may point into @text. */
struct ks_cell ks_exit_access_text(const struct ks_device_map *devices, struct ks_access access,
				   struct ks_buf *text);
