/* guest-memory: the guest's own tasks wait while its kernel reclaims memory, or reads it back. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

#define MIN_SHARE 0.10

static const char *tell_numbers(struct ks_case *c, const struct ks_guest_pressure_chunk *sum)
{
	const struct {
		const char *before, *after;
		uint64_t pages;
	} rates[] = {
		{ "Its kernel scans", "pages a second to free some", sum->scanned_pages },
		{ "It reads", "pages a second from its own swap", sum->swap_ins },
		{ "It reads", "pages of files a second that it had evicted", sum->refaults },
	};
	KS_SCOPED(ks_buf) text = { 0 };

	ks_buf_format(&text,
		      "That is its own pressure stall time, on the CPU where it is highest.");
	for (size_t i = 0; i < KS_ARRAY_LEN(rates); i++) {
		double rate = (double)rates[i].pages * KS_NS_PER_S / (double)sum->span_ns;

		if (rates[i].pages && rates[i].pages != KS_NO_COUNTER)
			ks_buf_format(&text, " %s %.*f %s.", rates[i].before,
				      ks_rate_decimals(rate), rate, rates[i].after);
	}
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
