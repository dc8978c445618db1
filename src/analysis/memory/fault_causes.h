/*
 * fault_causes.h - gives a vCPU's second-level faults their causes.
 *
 * KVM's events tell how long each fault took, whether its page was write-protected, and whether it
 * was left to a worker. They do not tell what the host had to do. The host's counters do, but only
 * in sum. So faults wait in a batch until the next reading of those counters, which then gives its
 * major faults to the slowest of the batch, and its minor faults to the next.
 */
#pragma once
#include "base/compiler.h"

enum ks_fault_cause {
	KS_FAULT_FIRST_TOUCH,
	KS_FAULT_SWAP_IN,
	KS_FAULT_FILE,	  /* read from a file, or supplied through userfaultfd */
	KS_FAULT_LOGGING, /* dirty logging */
	KS_FAULT_NUMA,
	KS_FAULT_REMAP, /* the host had the page mapped, and only KVM had not */
	KS_FAULT_UNKNOWN,
	KS_FAULT_CAUSES,
};

/* "first-touch", "swap-in", ... */
const char *ks_fault_cause_name(enum ks_fault_cause cause);

struct ks_fault_tally {
	uint64_t count;
	uint64_t handling_ns; /* on a CPU, in KVM */
	uint64_t waiting_ns;  /* asleep */
};

static inline uint64_t ks_fault_lost_ns(const struct ks_fault_tally *tally)
{
	return tally->handling_ns + tally->waiting_ns;
}

static inline void ks_fault_tally_add(struct ks_fault_tally *sum, struct ks_fault_tally more)
{
	sum->count += more.count;
	sum->handling_ns += more.handling_ns;
	sum->waiting_ns += more.waiting_ns;
}

#define KS_FAULT_BUCKETS 40

/* All zeroes is an empty batch. */
struct ks_fault_batch {
	struct ks_fault_tally absent[KS_FAULT_BUCKETS]; /* by the power of two of their time */
	struct ks_fault_tally protected;		/* writes to read-only pages */
	struct ks_fault_tally deferred; /* asynchronous faults, and the halts that they caused */

	struct ks_fault_tally latest; /* if it was protected; otherwise empty */
	uint64_t latest_page;

	uint64_t minor, major;		   /* the thread's faults since the last reading */
	uint64_t spare_minor, spare_major; /* counted last time, before KVM had ended them */
};

void ks_fault_batch_add(struct ks_fault_batch *batch, struct ks_fault_tally fault, uint64_t page,
			bool is_protected);

/* How many of the batch's faults were minor faults of the host. */
uint64_t ks_fault_batch_minor(const struct ks_fault_batch *batch);

/* Whether the host had to read a page for any. */
bool ks_fault_batch_has_reads(const struct ks_fault_batch *batch);

/* What one reading shows of a whole VM. */
struct ks_fault_evidence {
	bool has_counters;
	bool reads_swap; /* otherwise the pages that were read came from a file */
	bool logs_ram;
	/* Of its vCPUs' @minor faults, so many were for NUMA balancing and the swap cache. */
	uint64_t minor, numa, swap_cached;
};

/* Empties @batch, and adds its faults to @causes. */
void ks_fault_batch_settle(struct ks_fault_batch *batch, const struct ks_fault_evidence *evidence,
			   struct ks_fault_tally causes[KS_FAULT_CAUSES]);
