/* balloon: the guest is handing memory to its balloon, or taking it back. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/exit_cost.h"
#include "analysis/why/rules/memory_case.h"

/* A balloon that is only being trimmed, or whose pages the guest compacts, moves less. */
#define LARGE_MOVE_BYTES (UINT64_C(16) << 20)
/* It is listed all the same if it moves this far, and costs this much. */
#define MIN_MOVED_BYTES (UINT64_C(1) << 20)
#define MIN_SHARE 0.10

/* The exits of the time in which it moved, without those that have nothing to do with memory. */
static struct ks_exit_time cost_of(const struct ks_case *c, const struct ks_vcpu_account *account)
{
	const struct ks_vcpu_memory *vcpu = ks_case_vcpu_memory(c, account);
	const struct ks_exit_load *load = ks_case_exit_load(c, account);
	enum ks_balloon_source source = ks_vm_balloon_source(vcpu->vm);
	struct ks_exit_time cost = vcpu->with_balloon[source];
	double moving = KS_MIN(
		ks_share_of(vcpu->vm->balloons[source].moving_ns, ks_case_lifetime_ns(c)), 1.0);
	uint64_t others_ns =
		load ? ks_exit_cost_beside_memory((struct ks_case *)c, load).time_ns : 0;
	double own = 1 - KS_MIN(moving * ks_share_of(others_ns, cost.kvm_ns + cost.vmm_ns), 1.0);

	cost.kvm_ns = (uint64_t)(own * (double)cost.kvm_ns);
	cost.vmm_ns = (uint64_t)(own * (double)cost.vmm_ns);
	return cost;
}

/* It is never 0, so that a balloon which moves at no visible cost is still listed. */
static uint64_t exits_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	struct ks_exit_time cost = cost_of(c, vcpu);

	return KS_MAX(cost.kvm_ns + cost.vmm_ns + cost.memory_ns, 1);
}

void ks_check_balloon(struct ks_case *c)
{
	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (!vm)
		return;

	const struct ks_balloon *balloon = &vm->balloons[ks_vm_balloon_source(vm)];
	bool inflates = balloon->inflated_bytes >= balloon->deflated_bytes;
	uint64_t moved_bytes = KS_MAX(balloon->inflated_bytes, balloon->deflated_bytes);

	if (!balloon->is_watched)
		ks_case_unchecked(c, "%s", ks_memory_gap(ks_case_memory(c)));
	/* Post-copy discards a destination's stale pages in the same way. */
	if (moved_bytes < MIN_MOVED_BYTES || vm->arrival.is_destination)
		return;

	struct ks_sufferer worst = ks_find_sufferer(c, exits_ns);

	if (!worst.vcpu || (moved_bytes < LARGE_MOVE_BYTES && worst.share < MIN_SHARE))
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
				ks_case_time(c, (double)KS_MIN(balloon->moving_ns,
							       ks_case_lifetime_ns(c))),
				ks_case_time(c, (double)ks_case_lifetime_ns(c)),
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
		struct ks_exit_time cost = cost_of(c, vcpu);

		ks_case_claim(c, vcpu->tid, KS_PART_KVM, cost.kvm_ns);
		ks_case_claim(c, vcpu->tid, KS_PART_VMM, cost.vmm_ns);
		ks_case_claim(c, vcpu->tid, KS_PART_BLOCKED, cost.memory_ns);
	}
}
