/* sufferer.h - finds the vCPU that loses most to a cause. Idle ones would dilute a VM's share. */
#pragma once
#include "analysis/why/case.h"

struct ks_sufferer {
	const struct ks_vcpu_account *vcpu; /* NULL if none has been measured for long enough */
	double share;			    /* of its wall time */
	/* That vCPU's label; or the VM's, if its vCPUs fare alike. */
	const char *label;
};

typedef uint64_t ks_lost_time(const struct ks_case *c, const struct ks_vcpu_account *vcpu);

/* The case must have its vCPUs. Of two that lose as much, the first is taken. */
struct ks_sufferer ks_find_sufferer(struct ks_case *c, ks_lost_time *lost_ns);

/* Returns "vCPU 1", or "thread 511" if its id is unknown. */
const char *ks_vcpu_subject(struct ks_case *c, int32_t vcpu, int32_t tid);

static inline double ks_share_of_vcpu(const struct ks_vcpu_account *vcpu, uint64_t time_ns)
{
	return ks_share_of(time_ns, ks_wall_ns(vcpu->counts.part_ns));
}

static inline double ks_share_of_part(const struct ks_vcpu_account *vcpu, enum ks_part part)
{
	return ks_share_of_vcpu(vcpu, vcpu->counts.part_ns[part]);
}

/* A wait for the host's memory is left to the rules of memory, even where it is too short for them.
 */
static inline uint64_t ks_unexplained_sleep_ns(const struct ks_case *c,
					       const struct ks_vcpu_account *vcpu)
{
	return KS_MIN(ks_case_unclaimed_ns(c, vcpu, KS_PART_BLOCKED),
		      vcpu->counts.part_ns[KS_PART_BLOCKED] -
			      KS_MIN(vcpu->counts.part_ns[KS_PART_BLOCKED],
				     vcpu->counts.blocked_memory_ns));
}

static inline bool ks_vcpu_can_be_judged(const struct ks_vcpu_account *vcpu)
{
	return ks_wall_ns(vcpu->counts.part_ns) >= KS_MIN_JUDGED_NS;
}
