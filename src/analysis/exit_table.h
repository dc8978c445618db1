/* exit_table.h - durations by VM, vCPU and key, from whatever source, and the result they make. */
#pragma once
#include "base/histogram.h"
#include "base/interner.h"
#include "base/map.h"
#include "kvm/arch.h"
#include "result/result.h"

/* Whose exits a group of rows holds. What the rows are not told apart by is left unknown. */
struct ks_exit_owner {
	const char *vm;	      /* borrowed; NULL if unknown */
	int32_t vm_pid, vcpu; /* -1 if unknown */
};

struct ks_exit_group {
	struct ks_exit_owner owner;
	struct ks_map by_key; /* of struct ks_histogram */
};

/* All zeroes, with @kind set, is an empty one. */
struct ks_exit_table {
	const struct ks_kvm_kind *kind;
	struct ks_map groups;
	struct ks_arena arena;
};

struct ks_exit_view {
	const char *sort_key; /* as for --key; checked by ks_exit_sort_key_check() */
	bool by_vm, by_vcpu;
	const char *selection; /* for the heading, such as "all VMs, all VCPUs" */
	uint64_t lost_events;
};

/* Leaves an empty one of the same kind. */
void ks_exit_table_fini(struct ks_exit_table *table);

/* These find, or else create. What they return stays in place. */
struct ks_exit_group *ks_exit_table_group(struct ks_exit_table *table, struct ks_exit_owner owner);
struct ks_histogram *ks_exit_table_add_key(struct ks_exit_table *table, struct ks_exit_group *group,
					   uint64_t key);

static inline struct ks_histogram *
ks_exit_table_durations(struct ks_exit_table *table, struct ks_exit_group *group, uint64_t key)
{
	return ks_map_get(&group->by_key, key) ?: ks_exit_table_add_key(table, group, key);
}

KS_MUST_CHECK int ks_exit_sort_key_check(const char *key, struct ks_error *err);

/* The caller owns the result. Groups that @view does not tell apart are summed. */
struct ks_result *ks_exit_table_result(const struct ks_exit_table *table,
				       const struct ks_exit_view *view);
