/* exit_reading.h - the exits that a live meter measured over some time, and their result. */
#pragma once
#include "analysis/exits/exit_table.h"

/* A single exit that is listed on its own. */
struct ks_single_exit {
	struct ks_exit_owner owner;
	int32_t tid;
	uint64_t key;
	uint64_t start_ns; /* by the monotonic clock */
	uint64_t time_ns;  /* so far, if it is still open */
	bool to_vmm;
};

struct ks_single_exits {
	struct ks_single_exit *items;
	size_t len, cap;
};

/* A reading owns the names in it. All zeroes is an empty reading. */
struct ks_exit_reading {
	/* The table has a group for each VM and vCPU with exits. ks_key_name() names its keys. */
	struct ks_exit_table table;

	uint64_t duration_ns;

	uint64_t lost_events;	   /* for any reason; their exits are missing from @table */
	uint64_t map_full_events;  /* the lost events that found no room in a BPF map */
	uint64_t delivered_events; /* the events read from perf rings; 0 with BPF */

	struct ks_single_exits open; /* exits, other than halts, still open after a second */
	struct ks_single_exits slow; /* the longest exits over the limit, other than halts */
	uint64_t slow_count;	     /* how many exits were over the limit */
};

void ks_exit_reading_fini(struct ks_exit_reading *reading);

/* Adds @exit to @list, which is the reading's @open or @slow. */
void ks_exit_reading_list(struct ks_exit_reading *reading, struct ks_single_exits *list,
			  struct ks_single_exit exit);

/* Sorts both lists, longest first, and cuts the slow one to a readable length. */
void ks_exit_reading_settle(struct ks_exit_reading *reading);

/* Makes @sum cover the time of @later too. */
void ks_exit_reading_add(struct ks_exit_reading *sum, const struct ks_exit_reading *later);

typedef bool ks_exit_owner_test(const void *context, const struct ks_exit_owner *owner);

/* Merges the VMs that @is_kept rejects into one group with no VM, to keep memory bounded. */
void ks_exit_reading_fold(struct ks_exit_reading *reading, ks_exit_owner_test *is_kept,
			  const void *context);

/* The caller owns the result. @slow_ns is the limit of the slow exits, or 0. */
struct ks_result *ks_exit_reading_result(const struct ks_exit_reading *reading,
					 const struct ks_exit_view *view, uint64_t slow_ns,
					 const struct ks_scope *scope);
