/* vcpu_mirror.h - turns the BPF program's running totals for a vCPU into one interval's account. */
#pragma once
#include "capture/bpf/vcpu_maps.h"
#include "kvm/vcpu/budget.h"

/* What has been given out so far. All zeroes is nothing. */
struct ks_vcpu_mirror {
	struct ks_vcpu_counts counts;
	uint32_t latencies[KS_BPF_LATENCY_BUCKETS];
};

/*
 * Gives @account what @totals has gained. The parts sum to exactly the thread's time up to now,
 * even where what was given out for a span still open has since turned out to be another part.
 */
void ks_vcpu_mirror_take(struct ks_vcpu_mirror *mirror, const struct ks_bpf_vcpu *totals,
			 uint64_t now_ns, struct ks_vcpu_account *account);
