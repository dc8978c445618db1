/*
 * stalls.h - one VM's longest stall of the last minute: a stretch in which a vCPU neither ran its
 * guest nor was idle. It is worked out from totals, and so costs an exit nothing.
 */
#pragma once
#include "analysis/vcpu/vcpu_summary.h"

#define KS_STALL_STEP_NS (10 * KS_NS_PER_S)
#define KS_STALL_STEPS 7

/* All zeroes is a new one. */
struct ks_stalls {
	struct ks_map vcpus; /* by serial */
	uint64_t bound_ns,
		earlier_bound_ns; /* on a stall in the last interval, and the one before */
	struct {
		uint64_t number, longest_ns;
	} steps[KS_STALL_STEPS];
};

void ks_stalls_fini(struct ks_stalls *stalls);

/* Adds one interval's budget, and then the longest of its exits of each reason but halts. */
void ks_stalls_add_vcpus(struct ks_stalls *stalls, const struct ks_vm_summary *vm, uint64_t now_ns);
void ks_stalls_add_exit(struct ks_stalls *stalls, uint64_t time_ns, uint64_t now_ns);

/* Covers the last 60 to 70 seconds. */
uint64_t ks_stalls_longest_ns(const struct ks_stalls *stalls, uint64_t now_ns);
