/* first-touch: the host provides a guest's memory for the first time, as zeroes or from a file. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

#define MIN_SHARE 0.10
/* Huge pages make first touches cheap. A VM that grows by this much is listed from half the share.
 */
#define LARGE_GROWTH_BYTES (UINT64_C(64) << 20)

/* A guest clears the pages that it puts into its balloon, and so touches them. */
static uint64_t touching_ns(const struct ks_case *c, const struct ks_vcpu_account *account)
{
	const struct ks_vcpu_memory *vcpu = ks_case_vcpu_memory(c, account);
	uint64_t fresh_ns = ks_fault_lost_ns(&vcpu->causes[KS_FAULT_FIRST_TOUCH]);

	if (ks_case_find((struct ks_case *)c, KS_CAUSE_BALLOON))
		fresh_ns =
			ks_gain(fresh_ns,
				vcpu->with_balloon[ks_vm_balloon_source(vcpu->vm)].first_touch_ns);
	return fresh_ns + ks_fault_lost_ns(&vcpu->causes[KS_FAULT_FILE]);
}

static uint64_t grown_bytes(const struct ks_vm_memory *vm)
{
	return ks_gain(ks_resident_bytes(&vm->last), ks_resident_bytes(&vm->first));
}

static const char *tell_numbers(struct ks_case *c, const struct ks_vm_memory *vm,
				struct ks_fault_tally faults)
{
	const struct ks_vm_memory_chunk *last = &vm->last;
	const char *pages = "";

	if (last->huge_bytes != KS_NO_COUNTER && last->huge_bytes + last->small_bytes)
		pages = ks_case_format(
			c, ", and %.0f%% of it is in huge pages",
			100 * ks_share_of(last->huge_bytes, last->huge_bytes + last->small_bytes));
	return ks_case_format(c, "That is %s. The VM has grown by %s to %s%s.",
			      ks_case_fault_rate(c, faults, ks_case_lifetime_ns(c)),
			      ks_case_size(c, grown_bytes(vm)),
			      ks_case_size(c, ks_resident_bytes(last)), pages);
}

static const char *advise(const struct ks_vm_memory *vm, bool is_from_file)
{
	if (is_from_file)
		return "It passes once the guest has touched what it uses. To be spared it, read "
		       "the "
		       "snapshot into the host's page cache first, or keep it on a faster disk.";
	if (vm->discarded_bytes)
		return "The guest gives its free pages back, and must then fault them in again. If "
		       "that "
		       "goes on, turn off its balloon's free page reporting.";
	if (vm->last.huge_bytes < vm->last.small_bytes)
		return "It passes once the guest has touched what it uses. Huge pages need far "
		       "fewer "
		       "faults, and preallocating the guest's RAM (QEMU's -mem-prealloc) moves the "
		       "cost "
		       "to the VM's start.";
	return "It passes once the guest has touched what it uses. Preallocating the guest's RAM "
	       "(QEMU's -mem-prealloc) moves the cost to the VM's start.";
}

void ks_check_first_touch(struct ks_case *c)
{
	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (vm && (!vm->last.pid || !ks_case_memory(c)->sees_faults))
		ks_case_unchecked(c, "%s", ks_memory_gap(ks_case_memory(c)));
	if (!vm || !vm->last.pid)
		return;

	struct ks_sufferer worst = ks_find_sufferer(c, touching_ns);
	struct ks_fault_tally faults = ks_vm_faults(vm, KS_FAULT_FIRST_TOUCH),
			      read = ks_vm_faults(vm, KS_FAULT_FILE);
	bool is_from_file = ks_fault_lost_ns(&read) > ks_fault_lost_ns(&faults);

	if (worst.share < (grown_bytes(vm) < LARGE_GROWTH_BYTES ? MIN_SHARE : MIN_SHARE / 2))
		return;
	ks_fault_tally_add(&faults, read);
	ks_case_add(c,
		    (struct ks_cause){
			    .share = worst.share,
			    .subject = ks_vcpu_subject(c, worst.vcpu->vcpu, worst.vcpu->tid),
			    .finding = ks_case_format(
				    c, "%s loses %.0f%% of its time while the host %s.",
				    worst.label, 100 * worst.share,
				    is_from_file
					    ? "reads in its memory from a file or through "
					      "userfaultfd, as after a snapshot restore"
					    : "provides memory that it touches for the first time"),
			    .detail = tell_numbers(c, vm, faults),
			    .advice = advise(vm, is_from_file),
		    });
	ks_case_claim_faults(c, KS_FAULT_FIRST_TOUCH);
	ks_case_claim_faults(c, KS_FAULT_FILE);
}
