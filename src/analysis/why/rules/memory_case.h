/* memory_case.h - what the rules about memory share. */
#pragma once
#include "analysis/memory/memory_tracker.h"
#include "analysis/why/rules/sufferer.h"

/* Returns the case's VM. If that is not known, it lists the cause as unchecked, and returns NULL.
 */
const struct ks_vm_memory *ks_case_require_memory(struct ks_case *c);

/*
 * These two need only the case's vCPUs. The first returns the time for which @vcpu was blocked
 * before it was first seen in its guest. The second tells a vCPU that KVM has handed back to its
 * VMM, though it was never seen to run or to halt.
 */
uint64_t ks_case_sleep_before_run_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu);
bool ks_case_is_unstarted(const struct ks_case *c, const struct ks_vcpu_account *vcpu);

/* The functions below need a case that has passed that one. */
static inline const struct ks_memory *ks_case_memory(const struct ks_case *c)
{
	return ks_case_state(c, &ks_memory_analysis);
}

static inline const struct ks_vcpu_memory *ks_case_vcpu_memory(const struct ks_case *c,
							       const struct ks_vcpu_account *vcpu)
{
	return ks_memory_of(ks_case_memory(c), vcpu);
}

/* Claims the time of one cause of faults, in every vCPU. */
void ks_case_claim_faults(struct ks_case *c, enum ks_fault_cause cause);

/* The part of the measured time in which the VM existed. The case must have its vCPUs. */
uint64_t ks_case_lifetime_ns(const struct ks_case *c);

/* Returns "12 MiB" or "3.4 GiB". */
const char *ks_case_size(struct ks_case *c, uint64_t bytes);

/* Returns "40 faults a second, of 21 ms each". */
const char *ks_case_fault_rate(struct ks_case *c, struct ks_fault_tally faults, uint64_t span_ns);
