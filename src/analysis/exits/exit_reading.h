/* exit_reading.h - the exits of the running host over some time, and the result that they make. */
#pragma once
#include "analysis/exits/exit_table.h"

/* One exit by itself. */
struct ks_lone_exit {
	struct ks_exit_owner owner;
	int32_t tid;
	uint64_t key;
	uint64_t start_ns; /* by the monotonic clock */
	uint64_t time_ns;  /* so far, if it is still open */
	bool to_vmm;
};

struct ks_lone_exits {
	struct ks_lone_exit *items;
	size_t len, cap;
};

/* All zeroes is an empty one. It owns all the names in it. */
struct ks_exit_reading {
	/* A group for each VM and vCPU with exits. Name its keys with ks_key_name(). */
	struct ks_exit_table table;

	uint64_t lost_events;	   /* for whatever reason; exits are missing from @table */
	uint64_t map_full_events;  /* those of them that found no room in a BPF map */
	uint64_t delivered_events; /* that were read one by one; none with BPF */

	struct ks_lone_exits open; /* for a second or more at its end, other than halts */
	struct ks_lone_exits slow; /* the longest of those over the limit, other than halts */
	uint64_t slow_count;	   /* all over the limit */
};

void ks_exit_reading_fini(struct ks_exit_reading *reading);

/* Adds to one of its lists. */
void ks_exit_reading_list(struct ks_exit_reading *reading, struct ks_lone_exits *list,
			  struct ks_lone_exit exit);

/* Puts the longest first in both lists, and keeps them to a length that people can read. */
void ks_exit_reading_settle(struct ks_exit_reading *reading);

/* Makes @sum cover the time of @later too. */
void ks_exit_reading_add(struct ks_exit_reading *sum, const struct ks_exit_reading *later);

typedef bool ks_exit_owner_test(const void *context, const struct ks_exit_owner *owner);

/* Sums the exits of all VMs that @is_kept does not take under no VM, to keep memory bounded. */
void ks_exit_reading_fold(struct ks_exit_reading *reading, ks_exit_owner_test *is_kept,
			  const void *context);

/* The caller owns the result. @slow_ns is the limit of the slow exits, or 0. */
struct ks_result *ks_exit_reading_result(const struct ks_exit_reading *reading,
					 const struct ks_exit_view *view, uint64_t slow_ns,
					 const struct ks_scope *scope);
