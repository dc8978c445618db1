/*
 * pressure.h - what a guest's kernel counts of its own shortage of memory, and of its balloon: the
 * numbers behind its /proc/pressure/memory and /proc/vmstat.
 */
#pragma once
#include "guest/kernel/kernel.h"

enum ks_guest_counter {
	KS_GUEST_STALLED_NS, /* some task waited for memory */
	KS_GUEST_SCANNED_PAGES,
	KS_GUEST_SWAP_INS,
	KS_GUEST_OOM_KILLS,
	KS_GUEST_INFLATED_BYTES,
	KS_GUEST_DEFLATED_BYTES,
	KS_GUEST_REFAULTS, /* of the pages of files */
	KS_GUEST_COUNTERS,
};

/* What the counters have gained. The stall is that of the CPU with the most; the rest are sums. */
struct ks_guest_gains {
	bool has[KS_GUEST_COUNTERS];
	uint64_t values[KS_GUEST_COUNTERS];
};

struct ks_guest_pressure;

/* Returns NULL if @kernel describes none of the counters. The result does not point to it. */
struct ks_guest_pressure *ks_guest_pressure_new(const struct ks_guest_kernel *kernel);
void ks_guest_pressure_free(struct ks_guest_pressure *pressure);

/*
 * Returns the gains since the last call, which are 0 in the first. The guest's count of stalled
 * time wraps after 4.2 s, so call it more often than that.
 */
struct ks_guest_gains ks_guest_pressure_read(struct ks_guest_pressure *pressure,
					     struct ks_guest_kernel *kernel);

/* How many of the guest's CPUs the last call has read. */
size_t ks_guest_pressure_cpu_count(const struct ks_guest_pressure *pressure);
