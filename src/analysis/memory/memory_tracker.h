/*
 * memory_tracker.h - follows each VM's faults, size, balloon and migrations. It measures by the
 * budget of a vCPU tracker, which must get each event first.
 */
#pragma once
#include "analysis/analysis.h"
#include "analysis/memory/vm_memory.h"

/* All of this is valid once the analysis has finished. */
struct ks_memory {
	const struct ks_budget *budget;
	struct ks_memory_setup_chunk
		setup; /* its page size is 0 if the recording has no counters */
	bool sees_faults;
	struct ks_map vcpus; /* by the serial of their accounts, for every account */
};

static inline const struct ks_vcpu_memory *ks_memory_of(const struct ks_memory *memory,
							const struct ks_vcpu_account *account)
{
	return ks_map_get(&memory->vcpus, account->serial);
}

/* Returns what is known so far of the latest VM with @pid, or NULL. It may be called at any time.
 */
const struct ks_vm_memory *ks_memory_of_pid(const struct ks_memory *memory, int32_t pid);

/* Returns the most basic thing that the recording lacks, as a clause. */
const char *ks_memory_gap(const struct ks_memory *memory);

/* Its state begins with a struct ks_memory. */
extern const struct ks_analysis ks_memory_analysis;
