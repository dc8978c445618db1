#include "analysis/why/rules/memory_case.h"

const struct ks_vm_memory *ks_case_require_memory(struct ks_case *c)
{
	if (!ks_case_require(c, &ks_memory_analysis) || !ks_case_require_vcpus(c))
		return NULL;
	return ks_case_vcpu_memory(c, c->vcpus->vcpus[0])->vm;
}

/* Evidence that is made from counters does not tell what came first. */
static const struct ks_vcpu_memory *traced(const struct ks_case *c,
					   const struct ks_vcpu_account *vcpu)
{
	return c->session && ks_case_memory(c) ? ks_case_vcpu_memory(c, vcpu) : NULL;
}

uint64_t ks_case_sleep_before_run_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	if (traced(c, vcpu))
		return traced(c, vcpu)->unstarted_ns;
	return vcpu->counts.exits ? 0 : vcpu->counts.part_ns[KS_PART_BLOCKED];
}

bool ks_case_is_unstarted(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_memory *memory = traced(c, vcpu);

	if (vcpu->counts.exits || vcpu->counts.halts)
		return false;
	return memory ? memory->has_events && !memory->has_entered : vcpu->wakeup_ns.count > 0;
}

void ks_case_claim_faults(struct ks_case *c, enum ks_fault_cause cause)
{
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = c->vcpus->vcpus[i];
		const struct ks_fault_tally *faults = &ks_case_vcpu_memory(c, vcpu)->causes[cause];

		ks_case_claim(c, vcpu->tid, KS_PART_KVM, faults->handling_ns);
		ks_case_claim(c, vcpu->tid, KS_PART_BLOCKED, faults->waiting_ns);
	}
}

uint64_t ks_case_lifetime_ns(const struct ks_case *c)
{
	uint64_t longest_ns = 0;

	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		longest_ns = KS_MAX(longest_ns, ks_wall_ns(c->vcpus->vcpus[i]->counts.part_ns));
	return longest_ns;
}

const char *ks_case_size(struct ks_case *c, uint64_t bytes)
{
	double mib = (double)bytes / (1 << 20);

	return mib < 1000 ? ks_case_format(c, "%.*f MiB", mib < 9.95, mib)
			  : ks_case_format(c, "%.1f GiB", mib / 1024);
}

const char *ks_case_fault_rate(struct ks_case *c, struct ks_fault_tally faults, uint64_t span_ns)
{
	double rate = ks_share_of(faults.count, span_ns) * KS_NS_PER_S;

	if (!faults.count)
		return "one fault that has not ended";
	return ks_case_format(
		c, "%.*f faults a second, of %s each", ks_rate_decimals(rate), rate,
		ks_case_time(c, ks_share_of(ks_fault_lost_ns(&faults), faults.count)));
}
