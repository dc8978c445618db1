/* vcpu_clock.h - measures how long a recording watched each vCPU, as the divisor for rates. */
#pragma once
#include "kvm/exits/binding.h"

struct ks_watched_vcpu {
	int32_t pid, tid;
	uint64_t watched_ns;
	uint64_t last_ns, gaps; /* at its last entry or exit */
};

/* A vCPU is watched from its first entry to its last event, except across lost events. */
struct ks_vcpu_clock {
	struct ks_map vcpus;		  /* of struct ks_watched_vcpu */
	const struct ks_kvm_rule **rules; /* by attr index; NULL unless it enters or exits */
	size_t rule_count;
	uint64_t from_ns, to_ns, gaps;
	struct ks_arena arena;
};

/* Only the time from @from_ns to @to_ns counts. */
void ks_vcpu_clock_init(struct ks_vcpu_clock *clock, const struct ks_header *header,
			const struct ks_kvm_arch *arch, uint64_t from_ns, uint64_t to_ns);
void ks_vcpu_clock_fini(struct ks_vcpu_clock *clock);

/* Takes every event, in time order. */
void ks_vcpu_clock_add(struct ks_vcpu_clock *clock, const struct ks_event *ev);
