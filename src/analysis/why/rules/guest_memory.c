/* guest-memory: the guest's own tasks wait while its kernel reclaims memory, or reads it back. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

#define MIN_SHARE 0.10

static const char *tell_numbers(struct ks_case *c, const struct ks_guest_pressure_chunk *sum)
{
	double seconds = (double)sum->span_ns / KS_NS_PER_S;
	KS_SCOPED(ks_buf) text = { 0 };

	ks_buf_format(&text,
		      "That is its own pressure stall time, on the CPU where it is highest.");
	if (sum->scanned_pages && sum->scanned_pages != KS_NO_COUNTER)
		ks_buf_format(&text, " Its kernel scans %.0f pages a second to free some.",
			      (double)sum->scanned_pages / seconds);
	if (sum->swap_ins && sum->swap_ins != KS_NO_COUNTER)
		ks_buf_format(&text, " It reads %.0f pages a second from its own swap.",
			      (double)sum->swap_ins / seconds);
	if (sum->refaults && sum->refaults != KS_NO_COUNTER)
		ks_buf_format(&text, " It reads %.0f pages of files a second that it had evicted.",
			      (double)sum->refaults / seconds);
	if (sum->oom_kills && sum->oom_kills != KS_NO_COUNTER)
		ks_buf_format(&text, " Its OOM killer has ended %.0f of its processes.",
			      (double)sum->oom_kills);
	return ks_case_format(c, "%s", ks_buf_text(&text));
}

static void explain_silence(struct ks_case *c, const struct ks_vm_memory *vm)
{
	const char *obstacle = c->vm ? c->vm->obstacle : NULL;
	uint64_t scanned = vm->pressure.scanned_pages;

	if (!vm->last.pid)
		ks_case_unchecked(c, "%s", ks_memory_gap(ks_case_memory(c)));
	else if (!vm->pressure.span_ns)
		ks_case_unchecked(
			c, "the guest's own counters were not read%s%s",
			obstacle ? ": "
				 : " in this time; that takes its memory, and its kernel's BTF",
			obstacle ?: "");
	else if (scanned)
		ks_case_unchecked(c,
				  "the guest %skeeps no pressure stall times; boot it with psi=1",
				  scanned == KS_NO_COUNTER ? "" : "is reclaiming memory, but ");
}

/* The first sentence of a cause always gives its share. */
static void blame_balloon(struct ks_case *c, struct ks_cause *balloon, double share)
{
	const char *shortage = ks_case_format(c,
					      "The balloon has left %s short of memory, for which "
					      "its tasks wait %.0f%% of the time.",
					      c->label, 100 * share);

	if (share <= balloon->share) {
		balloon->detail = ks_case_format(c, "%s %s", balloon->detail, shortage);
		return;
	}
	balloon->share = share;
	balloon->detail = ks_case_format(c, "%s %s", balloon->finding, balloon->detail);
	balloon->finding = shortage;
}

void ks_check_guest_memory(struct ks_case *c)
{
	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (!vm)
		return;
	if (!vm->pressure.span_ns || vm->pressure.stalled_ns == KS_NO_COUNTER) {
		explain_silence(c, vm);
		return;
	}

	double share = KS_MIN(ks_share_of(vm->pressure.stalled_ns, vm->pressure.span_ns), 1.0);
	struct ks_cause *balloon = ks_case_find(c, KS_CAUSE_BALLOON);

	if (share < MIN_SHARE || vm->pressure.span_ns < KS_MIN_JUDGED_NS)
		return;
	if (balloon && vm->balloons[ks_vm_balloon_source(vm)].inflated_bytes) {
		blame_balloon(c, balloon, share);
		return;
	}
	ks_case_add(c, (struct ks_cause){
			       .share = share,
			       .subject = c->name,
			       .finding = ks_case_format(c,
							 "%s is short of memory inside: its tasks "
							 "wait for it %.0f%% of the time.",
							 c->label, 100 * share),
			       .detail = tell_numbers(c, &vm->pressure),
			       .advice = "Give the guest more RAM, or deflate its balloon. If it "
					 "has memory free, one of its "
					 "cgroups is at its limit: look at their memory.pressure "
					 "files in the guest.",
		       });
}
