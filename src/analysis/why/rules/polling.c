/* polling: KVM keeps a halted vCPU on its CPU for far longer than a wake-up would take. */
#include <inttypes.h>

#include "analysis/why/rules.h"
#include "analysis/why/rules/sufferer.h"

#define MIN_SHARE 0.10

/*
 * Polling that saves a wake-up for less than this does what it is meant for, however much of it
 * there is. By default KVM polls for at most 500 µs on these architectures, and 200 µs on the rest.
 */
static uint64_t fair_price_ns(const struct ks_kvm_arch *arch)
{
	bool polls_long =
		arch == &ks_kvm_arm64 || arch == &ks_kvm_riscv || arch == &ks_kvm_loongarch;

	return polls_long ? 750000 : 300000;
}

static uint64_t dear_poll_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	uint64_t poll_ns = ks_case_unclaimed_ns(c, vcpu, KS_PART_POLL);

	return poll_ns / fair_price_ns(c->summary->budget->arch) >= vcpu->counts.saved_wakeups
		       ? poll_ns
		       : 0;
}

static const char *tell_price(struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_counts *counts = &vcpu->counts;
	const char *purpose = "The guest is idle then, but keeps a CPU of the host busy.";

	if (!counts->saved_wakeups)
		return purpose;
	return ks_case_format(c, "%s Each saved wake-up costs %s of polling.", purpose,
			      ks_case_time(c, (double)counts->part_ns[KS_PART_POLL] /
						      (double)counts->saved_wakeups));
}

void ks_check_polling(struct ks_case *c)
{
	if (!ks_case_require_vcpus(c))
		return;
	if (c->session &&
	    !ks_header_find_tracepoint(c->session->header, "kvm", "kvm_vcpu_wakeup")) {
		ks_case_unchecked(c,
				  "the recording holds no kvm:kvm_vcpu_wakeup events, which tell "
				  "polling from the handling of a halt; " KS_RECORD_EVIDENCE);
		return;
	}

	struct ks_sufferer worst = ks_find_sufferer(c, dear_poll_ns);

	if (worst.share < MIN_SHARE)
		return;

	const struct ks_vcpu_counts *counts = &worst.vcpu->counts;
	const char *gain = ks_case_format(c, ", which saved %" PRIu64 " of %" PRIu64 " wake-ups",
					  counts->saved_wakeups, counts->halts);

	ks_case_add(c, (struct ks_cause){
			       .share = worst.share,
			       .subject = "halt_poll_ns",
			       .finding = ks_case_format(
				       c, "%s spends %.0f%% of its time on halt polling%s.",
				       worst.label, 100 * worst.share, counts->halts ? gain : ""),
			       .detail = tell_price(c, worst.vcpu),
			       .advice = "Lower /sys/module/kvm/parameters/halt_poll_ns, or the "
					 "VM's own limit if "
					 "its VMM has set one. That frees the CPU for other tasks.",
		       });
}
