/*
 * memory_estimate.h - the evidence for the rules of memory, made from the totals of one span. Where
 * the memory analysis knows the time of each fault, this takes the mean of a vCPU's fault exits.
 */
#pragma once
#include "analysis/exits/exit_loads.h"
#include "analysis/memory/memory_tracker.h"
#include "live/paging_watch.h"

struct ks_memory_estimate {
	struct ks_memory memory;
	struct ks_map vms; /* by pid */
};

/* @pressures has the guests' summed chunks, by pid. @budget and @paging must outlive @estimate. */
void ks_memory_estimate_init(struct ks_memory_estimate *estimate, const struct ks_budget *budget,
			     const struct ks_exit_loads *exits,
			     const struct ks_paging_reading *paging,
			     const struct ks_map *pressures);
void ks_memory_estimate_fini(struct ks_memory_estimate *estimate);
