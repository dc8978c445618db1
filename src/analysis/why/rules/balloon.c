/* balloon: the guest is handing memory to its balloon, or taking it back. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

/* A balloon that is only being trimmed, or whose pages the guest compacts, moves less. */
#define MIN_MOVED_BYTES (UINT64_C(16) << 20)

static const struct ks_exit_time *cost_of(const struct ks_case *c,
					  const struct ks_vcpu_account *account)
{
	const struct ks_vcpu_memory *vcpu = ks_case_vcpu_memory(c, account);

	return &vcpu->with_balloon[ks_vm_balloon_source(vcpu->vm)];
}

/* It is never 0, so that a balloon which moves at no visible cost is still listed. */
static uint64_t exits_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_exit_time *cost = cost_of(c, vcpu);

	return KS_MAX(cost->kvm_ns + cost->vmm_ns + cost->memory_ns, 1);
}

void ks_check_balloon(struct ks_case *c)
{
	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (!vm)
		return;

	const struct ks_balloon *balloon = &vm->balloons[ks_vm_balloon_source(vm)];
	bool inflates = balloon->inflated_bytes >= balloon->deflated_bytes;
	uint64_t moved_bytes = KS_MAX(balloon->inflated_bytes, balloon->deflated_bytes);
	struct ks_sufferer worst = ks_find_sufferer(c, exits_ns);

	if (!balloon->is_watched)
		ks_case_unchecked(c, "%s", ks_memory_gap(ks_case_memory(c)));
	/* Post-copy discards a destination's stale pages in the same way. */
	if (moved_bytes < MIN_MOVED_BYTES || !worst.vcpu || vm->arrival.is_destination)
		return;
	ks_case_add(
		c,
		(struct ks_cause){
			.share = worst.share,
			.subject = "balloon",
			.finding = ks_case_format(
				c,
				"%s loses %.0f%% of its time to exits while its balloon %s by %s.",
				worst.label, 100 * worst.share, inflates ? "inflates" : "deflates",
				ks_case_size(c, moved_bytes)),
			.detail = ks_case_format(
				c,
				"The balloon moved for %s of %s. The VM's memory on the host went "
				"from %s to %s.",
				ks_case_time(c, (double)KS_MIN(balloon->moving_ns, c->duration_ns)),
				ks_case_time(c, (double)c->duration_ns),
				ks_case_size(c, ks_resident_bytes(&vm->first)),
				ks_case_size(c, ks_resident_bytes(&vm->last))),
			.advice = "It passes when the balloon reaches its target, which `virsh "
				  "dommemstat` shows. If "
				  "it keeps moving, look for what sets that target, such as a "
				  "manager's automatic "
				  "ballooning, and make its steps smaller.",
		});
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = c->vcpus->vcpus[i];

		ks_case_claim(c, vcpu->tid, KS_PART_KVM, cost_of(c, vcpu)->kvm_ns);
		ks_case_claim(c, vcpu->tid, KS_PART_VMM, cost_of(c, vcpu)->vmm_ns);
		ks_case_claim(c, vcpu->tid, KS_PART_BLOCKED, cost_of(c, vcpu)->memory_ns);
	}
}
