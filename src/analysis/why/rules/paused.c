/* paused: the VMM runs none of the VM's vCPUs. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

#define MIN_SHARE 0.10

/* BPF's totals do not tell where a thread sleeps, but one that never exits does not run at all. */
static uint64_t stopped_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_counts *counts = &vcpu->counts;
	uint64_t blocked_ns = ks_unexplained_sleep_ns(c, vcpu);

	return counts->exits ? KS_MIN(blocked_ns, counts->stopped_ns) : blocked_ns;
}

void ks_check_paused(struct ks_case *c)
{
	const struct ks_vm_summary *vm = ks_case_require_vcpus(c);
	const struct ks_vcpu_account *least = NULL;
	double share = 1;

	for (size_t i = 0; vm && i < vm->vcpu_count; i++) {
		double own = ks_share_of_vcpu(vm->vcpus[i], stopped_ns(c, vm->vcpus[i]));

		/* No event tells its wait for the guest to start it from a pause. */
		if (own < MIN_SHARE && ks_case_is_unstarted(c, vm->vcpus[i]))
			continue;
		if (ks_vcpu_can_be_judged(vm->vcpus[i]) && own <= share) {
			least = vm->vcpus[i];
			share = own;
		}
	}
	if (!least || share < MIN_SHARE)
		return;

	ks_case_add(
		c,
		(struct ks_cause){
			.share = share,
			.subject = c->name,
			.finding = ks_case_format(c,
						  "%s is blocked %.0f%% of the time, because it is "
						  "paused: no vCPU runs.",
						  c->label, 100 * share),
			.detail = ks_case_format(
				c,
				"Its vCPU threads slept outside KVM for %s of %s, and not in a "
				"halt.",
				ks_case_time(c, (double)stopped_ns(c, least)),
				ks_case_time(c, (double)ks_wall_ns(least->counts.part_ns))),
			.advice = ks_case_format(
				c,
				"Ask its manager why, as with `virsh domstate --reason DOMAIN`. A "
				"VMM "
				"also pauses a VM for a snapshot, or when a disk is full. Resume "
				"it, "
				"unless a migration has moved its guest to another host. If "
				"`ps %d` shows the state T, a signal has stopped the VMM itself.",
				c->pid),
		});
	for (size_t i = 0; i < vm->vcpu_count; i++)
		ks_case_claim(c, vm->vcpus[i]->tid, KS_PART_BLOCKED, stopped_ns(c, vm->vcpus[i]));
}
