/* exits: a vCPU's time goes to exits that its guest causes, in KVM, in the VMM or asleep there. */
#include "analysis/why/rules.h"
#include "analysis/why/rules/exit_cost.h"
#include "analysis/why/rules/memory_case.h"
#include "base/patterns.h"
#include "base/text.h"

/* Exits must take this much of the time that a vCPU did not wait, and half as much of all. */
#define MIN_SHARE 0.20

#define CLOCK_ADVICE                                                                               \
	"That is usually the guest's clock source. Choose kvm-clock or tsc in its "                \
	"/sys/devices/system/clocksource/clocksource0/current_clocksource, or give a Windows "     \
	"guest Hyper-V's clock."

#define FAULT_ADVICE                                                                               \
	"Those are second-level page faults. `kvmscope memory report` gives their causes."

/* The patterns match the name of a device or a reason. */
static const struct {
	const char *patterns[5];
	const char *advice;
} remedies[] = {
	{ { "the HPET", "the *PM timer", "the PIT" }, CLOCK_ADVICE },
	{ { "*serial*", "*UART*" }, "Make the guest write less to its serial console." },
	{ { "the IDE controller" }, "Give the guest a virtio disk in place of the emulated one." },
	{ { "the APIC", "*interrupt*", "vintr" },
	  "The guest has many timers or interrupts. Turn on APICv or AVIC, or make it send "
	  "fewer." },
	{ { "pause*" },
	  "The guest spins on locks. Check that none of its vCPUs has to wait for a CPU." },
	{ { "cpuid*" }, "A program in the guest runs CPUID in a loop, and each one is an exit." },
};

struct loser {
	int32_t vcpu, tid;
	const struct ks_vcpu_account *account; /* NULL where only exits were measured */
	uint64_t wall_ns;
	struct ks_exit_cost cost;
	double share;
};

/* Sleep counts only inside an exit that was seen. */
static uint64_t sleep_in_exits_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_counts *counts = &vcpu->counts;

	return KS_MIN(
		ks_unexplained_sleep_ns(c, vcpu),
		ks_gain(counts->part_ns[KS_PART_BLOCKED], ks_case_sleep_before_run_ns(c, vcpu)));
}

/* The time of @vcpu's exits that no deeper cause explains. An exit's duration includes sleep. */
static uint64_t unexplained_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	return ks_case_unclaimed_ns(c, vcpu, KS_PART_KVM) +
	       ks_case_unclaimed_ns(c, vcpu, KS_PART_VMM) + sleep_in_exits_ns(c, vcpu);
}

static struct loser weigh(const struct ks_case *c, const struct ks_vcpu_account *vcpu,
			  struct ks_exit_cost cost)
{
	const uint64_t *part_ns = vcpu->counts.part_ns;
	struct loser loser = { vcpu->vcpu, vcpu->tid, vcpu, ks_wall_ns(part_ns), .cost = cost };
	uint64_t unhindered_ns =
		loser.wall_ns - part_ns[KS_PART_STEAL] - part_ns[KS_PART_THROTTLED];

	loser.cost.time_ns = KS_MIN(cost.time_ns, unexplained_ns(c, vcpu));
	if (ks_share_of(loser.cost.time_ns, unhindered_ns) >= MIN_SHARE)
		loser.share = ks_share_of(loser.cost.time_ns, loser.wall_ns);
	return loser;
}

static struct loser judge_account(struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const uint64_t *part_ns = vcpu->counts.part_ns;
	const struct ks_exit_load *load = ks_case_exit_load(c, vcpu);
	struct ks_exit_cost cost = load ? ks_exit_cost_of_load(c, load, ks_wall_ns(part_ns))
					: ks_exit_cost_of_account(c, vcpu);
	/* Sleep before the first exit is in no load, and so none of it is taken from one. */
	uint64_t before_ns = load ? ks_case_sleep_before_run_ns(c, vcpu) : 0;
	uint64_t blocked_ns = ks_gain(part_ns[KS_PART_BLOCKED], before_ns);
	uint64_t explained_ns = ks_gain(part_ns[KS_PART_KVM] + part_ns[KS_PART_VMM] + blocked_ns,
					unexplained_ns(c, vcpu));

	/* Nor is an exit that has not ended. */
	cost.time_ns = ks_gain(KS_MAX(cost.time_ns, blocked_ns), explained_ns);
	return weigh(c, vcpu, cost);
}

static struct loser judge_load(struct ks_case *c, const struct ks_exit_load *load)
{
	struct loser loser = { load->owner.vcpu, load->tid,
			       .wall_ns = load->end_ns - load->start_ns };

	loser.cost = ks_exit_cost_of_load(c, load, loser.wall_ns);
	loser.share = KS_MIN(ks_share_of(loser.cost.time_ns, loser.wall_ns), 1.0);
	if (loser.share < MIN_SHARE)
		loser.share = 0;
	return loser;
}

static void keep_worse(struct loser *worst, struct loser other)
{
	if (other.wall_ns >= KS_MIN_JUDGED_NS &&
	    (!worst->wall_ns ||
	     (KS_COMPARE(other.share, worst->share) ?: KS_COMPARE(worst->vcpu, other.vcpu)) > 0))
		*worst = other;
}

/* The estimates of the memory rules never cover all that their faults cost. */
static bool follows_from_memory(struct ks_case *c, const struct ks_exit_source *source)
{
	if (ks_exit_source_is_balloon(source))
		return ks_case_find(c, KS_CAUSE_BALLOON);
	if (source->is_device || (source->name && !ks_exit_reason_is_fault(source->name)))
		return false;
	return ks_case_find(c, KS_CAUSE_MIGRATION) || ks_case_find(c, KS_CAUSE_BALLOON) ||
	       ks_case_find(c, KS_CAUSE_HOST_SWAP) || ks_case_find(c, KS_CAUSE_FIRST_TOUCH);
}

/* A storm of other exits is a cause of its own, even where the faults cost more. */
static struct loser leave_out_memory(struct ks_case *c, struct loser loser)
{
	if (!follows_from_memory(c, &loser.cost.source))
		return loser;

	const struct ks_exit_load *load = ks_case_exit_load(c, loser.account);

	return weigh(c, loser.account,
		     load ? ks_exit_cost_beside_memory(c, load) : (struct ks_exit_cost){ 0 });
}

static const char *advise(struct ks_case *c, const struct ks_exit_source *source)
{
	const char *remedy = "";

	if (source->name && !source->is_device && ks_exit_reason_is_fault(source->name))
		remedy = FAULT_ADVICE;
	for (size_t i = 0; i < KS_ARRAY_LEN(remedies) && !*remedy; i++)
		if (KS_MATCHES_ANY(source->name, remedies[i].patterns, FNM_CASEFOLD))
			remedy = remedies[i].advice;
	return ks_case_format(
		c,
		"%s%s`kvmscope stat live -p %d --by guest-sym,cause` shows the guest's "
		"code behind the exits.",
		remedy, *remedy ? " " : "", c->pid);
}

static const char *tell_numbers(struct ks_case *c, const struct loser *loser)
{
	const struct ks_exit_sum *sum = &loser->cost.source.sum;
	const struct ks_vcpu_account *vcpu = loser->account;
	double rate = ks_share_of(sum->count, loser->wall_ns) * KS_NS_PER_S;
	KS_SCOPED(ks_buf) text = { 0 };

	if (sum->count)
		ks_buf_format(&text, "There are %.*f of those a second", ks_rate_decimals(rate),
			      rate);
	if (sum->count && sum->time_ns)
		ks_buf_format(&text, ", of %s each",
			      ks_case_time(c, ks_share_of(sum->time_ns, sum->count)));
	if (sum->count)
		ks_buf_format(&text, ".%s", vcpu ? " " : "");
	if (vcpu)
		ks_buf_format(
			&text,
			"With all its exits, the vCPU is %.0f%% of the time in KVM, %.0f%% in "
			"the VMM and %.0f%% blocked.",
			100 * ks_share_of_part(vcpu, KS_PART_KVM),
			100 * ks_share_of_part(vcpu, KS_PART_VMM),
			100 * ks_share_of_part(vcpu, KS_PART_BLOCKED));
	return text.len ? ks_case_format(c, "%s", ks_buf_text(&text)) : NULL;
}

static const char *tell_loss(struct ks_case *c, const struct loser *loser)
{
	if (loser->account && sleep_in_exits_ns(c, loser->account) > loser->cost.time_ns / 2)
		return ks_case_format(c, "is blocked %.0f%% of the time within its exits",
				      100 * loser->share);
	return ks_case_format(c, "spends %.0f%% of its time on exits", 100 * loser->share);
}

static void add_cause(struct ks_case *c, const struct loser *loser, size_t vcpu_count)
{
	const struct ks_exit_source *source = &loser->cost.source;
	const char *vcpu = ks_vcpu_subject(c, loser->vcpu, loser->tid),
		   *subject = source->name ?: vcpu;
	const char *lead =
		source->is_device ? ", above all for " : ", and the costliest exit reason is ";
	const char *who = vcpu_count > 1 ? ks_case_format(c, "%s %s", c->label, vcpu) : c->label;

	ks_case_add(
		c,
		(struct ks_cause){
			.share = loser->share,
			.subject = subject + (ks_starts_with(subject, "the ") ? strlen("the ") : 0),
			.finding = ks_case_format(c, "%s %s%s%s.", who, tell_loss(c, loser),
						  source->name ? lead : "", source->name ?: ""),
			.detail = tell_numbers(c, loser),
			.advice = advise(c, source),
		});
}

/* What is left of a vCPU that exits a lot is no sign that its guest is short of CPU. */
static void claim(struct ks_case *c, const struct loser *loser)
{
	if (loser->share < MIN_SHARE / 2)
		return;
	ks_case_claim(c, loser->tid, KS_PART_KVM, UINT64_MAX);
	ks_case_claim(c, loser->tid, KS_PART_VMM, UINT64_MAX);
}

static void note_sleep_before_run(struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	uint64_t time_ns = ks_unexplained_sleep_ns(c, vcpu) - sleep_in_exits_ns(c, vcpu);

	if (ks_vcpu_can_be_judged(vcpu) && ks_share_of_vcpu(vcpu, time_ns) >= MIN_SHARE &&
	    !ks_case_is_unstarted(c, vcpu))
		ks_case_unchecked(c,
				  "%s slept before it was seen to run; either its guest had not "
				  "started it, or it hung in its VMM",
				  ks_vcpu_label(c->summary, vcpu));
}

void ks_check_exits(struct ks_case *c)
{
	KS_VEC(struct loser) losers = { 0 };
	struct loser worst = { 0 };

	if (c->vcpus || !c->exits)
		ks_case_require_vcpus(c);
	for (size_t i = 0; c->vcpus && i < c->vcpus->vcpu_count; i++) {
		KS_VEC_PUSH(&losers, judge_account(c, c->vcpus->vcpus[i]));
		note_sleep_before_run(c, c->vcpus->vcpus[i]);
	}
	for (const struct ks_exit_load *load = ks_case_first_load(c); load && !c->vcpus;
	     load = ks_case_next_load(c, load))
		if (ks_scope_takes(&c->scope, c->pid, load->owner.vcpu))
			KS_VEC_PUSH(&losers, judge_load(c, load));
	KS_VEC_FOR_EACH(loser, &losers)
		keep_worse(&worst, loser->account ? leave_out_memory(c, *loser) : *loser);

	if (!worst.wall_ns)
		ks_case_unchecked(c, KS_TOO_SHORT);
	if (worst.share >= MIN_SHARE / 2)
		add_cause(c, &worst, losers.len);
	KS_VEC_FOR_EACH(loser, &losers)
		claim(c, loser);
	free(losers.items);
}
