/* kmem_rows.h - turns a ledger's tallies into rows: selected, named, merged and sorted. */
#pragma once
#include "analysis/kmem/kmem.h"
#include "analysis/kmem/kmem_owners.h"
#include "tracepoint/flag_names.h"

/* Everything that was counted, and the options for showing it. */
struct ks_kmem_stats {
	struct ks_kmem_options options;
	bool by_owner;
	struct ks_kmem_ledger ledgers[KS_ALLOCATORS];
	struct ks_kmem_owners owners;
	struct ks_flag_names gfp_names;
};

struct ks_kmem_row {
	const struct ks_kmem_owner *account; /* NULL unless rows go by VM */
	struct ks_kmem_site site;	     /* for an address, its latest caller */
	uint64_t address;		     /* 0 in a caller's row */
	uint64_t gfp_flags, order, migrate_type;
	struct ks_kmem_amount amount;
	uint64_t pingpong;
};

struct ks_kmem_rows {
	struct ks_kmem_row *items;
	size_t len, cap;
};

void ks_kmem_rows_fini(struct ks_kmem_rows *rows);

/* The owners must have been settled first. */
void ks_kmem_rows_make(struct ks_kmem_rows *rows, struct ks_kmem_stats *stats,
		       enum ks_allocator allocator, enum ks_kmem_view view);

/* Returns the part of @counts that a row shows. */
struct ks_kmem_amount ks_kmem_shown_amount(const struct ks_kmem_stats *stats,
					   enum ks_allocator allocator,
					   const struct ks_kmem_counts *counts);

/* The share of allocated bytes that nobody asked for. */
double ks_kmem_fragmentation_percent(struct ks_kmem_amount amount);

/* Returns -1 for the account that holds everything outside VMs. */
static inline int32_t ks_kmem_account_pid(const struct ks_kmem_owner *account)
{
	return account && account->vm_name ? account->leader->process->pid : -1;
}
