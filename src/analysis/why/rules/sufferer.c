#include "analysis/why/rules/sufferer.h"

/* A VM's vCPUs fare alike if the worst one is within this much of their mean share. */
#define ALIKE_SHARE 0.03

struct ks_sufferer ks_find_sufferer(struct ks_case *c, ks_lost_time *lost_ns)
{
	struct ks_sufferer worst = { 0 };
	uint64_t total_ns = 0;

	for (size_t i = 0; i < c->vcpus->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = c->vcpus->vcpus[i];
		uint64_t time_ns = lost_ns(c, vcpu);
		double share = ks_share_of_vcpu(vcpu, time_ns);

		total_ns += time_ns;
		if (ks_vcpu_can_be_judged(vcpu) && (!worst.vcpu || share > worst.share))
			worst = (struct ks_sufferer){ vcpu, share, c->label };
	}
	if (worst.share - ks_share_of(total_ns, ks_wall_ns(c->vcpus->counts.part_ns)) > ALIKE_SHARE)
		worst.label = ks_vcpu_label(c->summary, worst.vcpu);
	return worst;
}

const char *ks_vcpu_subject(struct ks_case *c, int32_t vcpu, int32_t tid)
{
	if (vcpu >= 0)
		return ks_case_format(c, "vCPU %d", vcpu);
	return tid < 0 ? "vCPUs" : ks_case_format(c, "thread %d", tid);
}
