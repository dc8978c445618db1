/* host-swap: a vCPU waits while the host brings its guest's memory back from swap. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

#define MIN_SHARE 0.10

#define GENERAL_ADVICE                                                                             \
	"The host is short of memory, or was. Free some, or move a VM away. Locking the guest's "  \
	"RAM, as with libvirt's <locked/>, keeps it out of swap."

static uint64_t waited_ns(const struct ks_case *c KS_UNUSED, const struct ks_vcpu_account *vcpu)
{
	return vcpu->counts.blocked_memory_ns;
}

static uint64_t swapped_in_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	return ks_fault_lost_ns(&ks_case_vcpu_memory(c, vcpu)->causes[KS_FAULT_SWAP_IN]);
}

/* A budget alone shows the waits for memory, but not where the pages come from. */
static void check_waits(struct ks_case *c)
{
	struct ks_sufferer worst = ks_find_sufferer(c, waited_ns);

	if (worst.share < MIN_SHARE)
		return;
	ks_case_add(
		c,
		(struct ks_cause){
			.share = worst.share,
			.subject = "swap",
			.finding = ks_case_format(c,
						  "%s is blocked %.0f%% of the time, while the "
						  "host reads in its memory.",
						  worst.label, 100 * worst.share),
			.advice = "`kvmscope why` tells swap from a snapshot that is being read.",
		});
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		ks_case_claim(c, c->vcpus->vcpus[i]->tid, KS_PART_BLOCKED,
			      waited_ns(c, c->vcpus->vcpus[i]));
}

static const char *tell_numbers(struct ks_case *c, const struct ks_vm_memory *vm)
{
	const char *rate =
		ks_case_fault_rate(c, ks_vm_faults(vm, KS_FAULT_SWAP_IN), ks_case_lifetime_ns(c));

	if (!vm->last.pid)
		return ks_case_format(c,
				      "That is %s. The recording does not say where the pages come "
				      "from, so it may also be a snapshot's file.",
				      rate);
	if (!vm->last.swapped_bytes)
		return ks_case_format(c, "That is %s.", rate);
	return ks_case_format(c, "That is %s. The host has %s of the VM in swap, and %s in RAM.",
			      rate, ks_case_size(c, vm->last.swapped_bytes),
			      ks_case_size(c, ks_resident_bytes(&vm->last)));
}

void ks_check_host_swap(struct ks_case *c)
{
	if (!c->analyses && c->vcpus) {
		check_waits(c);
		return;
	}

	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (!vm)
		return;

	struct ks_sufferer worst = ks_find_sufferer(c, swapped_in_ns);

	if (worst.share < MIN_SHARE) {
		if (!vm->last.pid || !ks_case_memory(c)->sees_faults)
			ks_case_unchecked(c, "%s", ks_memory_gap(ks_case_memory(c)));
		return;
	}
	ks_case_add(c, (struct ks_cause){
			       .share = worst.share,
			       .subject = vm->full_cgroup ?: "swap",
			       .finding = ks_case_format(c,
							 "%s loses %.0f%% of its time while the "
							 "host swaps its memory back in.",
							 worst.label, 100 * worst.share),
			       .detail = tell_numbers(c, vm),
			       .advice = vm->full_cgroup
						 ? ks_case_format(
							   c,
							   "The cgroup %s is at its memory limit. "
							   "Raise its memory.high or "
							   "memory.max, as with `virsh memtune`, "
							   "or give the guest less RAM.",
							   vm->full_cgroup)
						 : GENERAL_ADVICE,
		       });
	ks_case_claim_faults(c, KS_FAULT_SWAP_IN);
}
