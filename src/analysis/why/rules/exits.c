/* exits: a vCPU's time goes to exits that its guest causes, in KVM, in the VMM or asleep there. */
#include <fnmatch.h>

#include "analysis/why/rules.h"
#include "analysis/why/rules/exit_cost.h"
#include "analysis/why/rules/sufferer.h"
#include "base/text.h"

/* Exits must take this much of the time that a vCPU did not wait, and half as much of all. */
#define MIN_SHARE 0.20

#define CLOCK_ADVICE                                                                               \
	"That is usually the guest's clock source. Choose kvm-clock or tsc in its "                \
	"/sys/devices/system/clocksource/clocksource0/current_clocksource, or give a Windows "     \
	"guest Hyper-V's clock."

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

static bool matches(const char *name, const char *const *patterns, size_t count)
{
	for (size_t i = 0; name && i < count && patterns[i]; i++)
		if (!fnmatch(patterns[i], name, FNM_CASEFOLD))
			return true;
	return false;
}

/* A VM may have got its name after its first exit, so names count only where a pid was reused. */
static bool is_own(const struct ks_case *c, const struct ks_exit_load *load)
{
	bool has_name = false;

	for (const struct ks_exit_load *other = ks_map_get(&c->exits->by_pid, (uint32_t)c->pid);
	     other && !has_name; other = other->next_of_pid)
		has_name = !strcmp(other->owner.vm, c->name);
	return !has_name || !strcmp(load->owner.vm, c->name);
}

static const struct ks_exit_load *first_load(const struct ks_case *c)
{
	return c->exits ? ks_map_get(&c->exits->by_pid, (uint32_t)c->pid) : NULL;
}

/* An exit's duration includes sleep. What a deeper cause explains of it is left out. */
static uint64_t unexplained_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu,
			       uint64_t time_ns)
{
	const uint64_t *part_ns = vcpu->counts.part_ns;
	uint64_t left_ns = ks_case_unclaimed_ns(c, vcpu, KS_PART_KVM) +
			   ks_case_unclaimed_ns(c, vcpu, KS_PART_VMM) +
			   ks_unexplained_sleep_ns(c, vcpu);
	uint64_t claimed_ns =
		part_ns[KS_PART_KVM] + part_ns[KS_PART_VMM] + part_ns[KS_PART_BLOCKED] - left_ns;

	return KS_MIN(time_ns - KS_MIN(time_ns, claimed_ns), left_ns);
}

static struct loser judge_account(struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const uint64_t *part_ns = vcpu->counts.part_ns;
	const struct ks_exit_load *load = first_load(c);
	struct loser loser = { vcpu->vcpu, vcpu->tid, vcpu, .wall_ns = ks_wall_ns(part_ns) };

	while (load && !(load->tid == vcpu->tid && is_own(c, load)))
		load = load->next_of_pid;
	loser.cost = load ? ks_exit_cost_of_load(c, load, loser.wall_ns)
			  : ks_exit_cost_of_account(c, vcpu);
	/* An exit that has not ended is in no load. */
	loser.cost.time_ns =
		unexplained_ns(c, vcpu, KS_MAX(loser.cost.time_ns, part_ns[KS_PART_BLOCKED]));

	uint64_t unhindered_ns =
		loser.wall_ns - part_ns[KS_PART_STEAL] - part_ns[KS_PART_THROTTLED];

	if (ks_share_of(loser.cost.time_ns, unhindered_ns) >= MIN_SHARE)
		loser.share = ks_share_of(loser.cost.time_ns, loser.wall_ns);
	return loser;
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
	if (source->is_device || (source->name && !ks_exit_reason_is_fault(source->name)))
		return false;
	return ks_case_find(c, KS_CAUSE_MIGRATION) || ks_case_find(c, KS_CAUSE_BALLOON) ||
	       ks_case_find(c, KS_CAUSE_HOST_SWAP) || ks_case_find(c, KS_CAUSE_FIRST_TOUCH);
}

static const char *advise(struct ks_case *c, const struct ks_exit_source *source)
{
	const char *remedy = "";

	for (size_t i = 0; i < KS_ARRAY_LEN(remedies) && !*remedy; i++)
		if (matches(source->name, remedies[i].patterns, KS_ARRAY_LEN(remedies[i].patterns)))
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
	KS_SCOPED(ks_buf) text = { 0 };

	if (sum->count)
		ks_buf_format(&text, "There are %.0f of those a second",
			      ks_share_of(sum->count, loser->wall_ns) * KS_NS_PER_S);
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
	if (loser->account && ks_unexplained_sleep_ns(c, loser->account) > loser->cost.time_ns / 2)
		return ks_case_format(c, "is blocked %.0f%% of the time within its exits",
				      100 * loser->share);
	return ks_case_format(c, "spends %.0f%% of its time on exits", 100 * loser->share);
}

static void add_cause(struct ks_case *c, const struct loser *loser, size_t vcpu_count)
{
	const struct ks_exit_source *source = &loser->cost.source;
	const char *vcpu = ks_vcpu_subject(c, loser->vcpu, loser->tid),
		   *subject = source->name ?: vcpu;
	const char *lead = source->is_device ? ", above all for " : ", above all with the reason ";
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

void ks_check_exits(struct ks_case *c)
{
	KS_VEC(struct loser) losers = { 0 };
	struct loser worst = { 0 };

	if (c->vcpus || !c->exits)
		ks_case_require_vcpus(c);
	for (size_t i = 0; c->vcpus && i < c->vcpus->vcpu_count; i++)
		KS_VEC_PUSH(&losers, judge_account(c, c->vcpus->vcpus[i]));
	for (const struct ks_exit_load *load = first_load(c); load && !c->vcpus;
	     load = load->next_of_pid)
		if (is_own(c, load) && ks_scope_takes(&c->scope, c->pid, load->owner.vcpu))
			KS_VEC_PUSH(&losers, judge_load(c, load));
	KS_VEC_FOR_EACH(loser, &losers)
		keep_worse(&worst, *loser);

	if (!worst.wall_ns)
		ks_case_unchecked(c, KS_TOO_SHORT);
	if (worst.share >= MIN_SHARE / 2 && !follows_from_memory(c, &worst.cost.source))
		add_cause(c, &worst, losers.len);
	KS_VEC_FOR_EACH(loser, &losers)
		claim(c, loser);
	free(losers.items);
}
