/* vcpu_delta.h - turns the BPF program's running totals for a vCPU into one interval's account. */
#pragma once
#include "capture/bpf/vcpu_maps.h"
#include "kvm/vcpu/budget.h"

/* What earlier intervals have reported of one vCPU. It starts as all zeroes. */
struct ks_vcpu_baseline {
	struct ks_vcpu_counts counts;
	uint32_t latencies[KS_BPF_LATENCY_BUCKETS];
};

/*
 * Puts into @account what @totals has gained over @baseline, and advances @baseline. The parts sum
 * to exactly the thread's elapsed time, even if time that an earlier interval reported under one
 * part has since turned out to belong to another.
 */
void ks_vcpu_delta(struct ks_vcpu_baseline *baseline, const struct ks_bpf_vcpu *totals,
		   uint64_t now_ns, struct ks_vcpu_account *account);

/* The same for a thread that is no vCPU. */
struct ks_thread_baseline {
	uint64_t part_ns[KS_PART_COUNT];
	struct ks_thread_counts counts;
};

void ks_thread_delta(struct ks_thread_baseline *baseline, const struct ks_bpf_thread *totals,
		     uint64_t now_ns, struct ks_vcpu_account *account);
