#include "kvm/exits/clues.h"

static const struct {
	enum ks_clue_kind kind;
	struct ks_kvm_rule rule;
} common_events[] = {
	{ KS_CLUE_VMM, { .system = "kvm", .event = "kvm_userspace_exit" } },
	/* This event follows a nested guest's exit. It clears the address, which is not L1's. */
	{ KS_CLUE_IP, { .system = "kvm", .event = "kvm_nested_vmexit" } },
	{ KS_CLUE_SWITCH,
	  { "sched", "sched_switch", .fields = { "prev_pid", "prev_state", "next_pid" } } },
	{ KS_CLUE_WAKEUP, { "sched", "sched_waking", .fields = { "pid" } } },
	{ KS_CLUE_WAKEUP, { "sched", "sched_wakeup", .fields = { "pid" } } },
};

static bool matches(struct ks_clue *detail, const struct ks_kvm_rule *rule,
		    const struct ks_attr *attr)
{
	return !strcmp(rule->event, attr->tracepoint->name) &&
	       !strcmp(rule->system, attr->tracepoint->system) &&
	       !ks_rule_fields_find(&detail->fields, rule, attr->tracepoint);
}

size_t ks_access_rules(const struct ks_kvm_arch *arch,
		       struct ks_access_rule out[KS_MAX_ACCESS_RULES])
{
	size_t count = 0;

	for (const struct ks_kvm_kind *kind = arch->kinds; kind->name; kind++) {
		if (!kind->space || kind->space == KS_SPACE_RAM)
			continue;
		for (const struct ks_kvm_rule *rule = kind->rules; rule->event; rule++)
			if (rule->step && count < KS_MAX_ACCESS_RULES)
				out[count++] = (struct ks_access_rule){ rule, kind->space };
	}
	return count;
}

static bool matches_access(struct ks_clue *detail, const struct ks_kvm_arch *arch,
			   const struct ks_attr *attr)
{
	struct ks_access_rule rules[KS_MAX_ACCESS_RULES];

	for (size_t i = 0, count = ks_access_rules(arch, rules); i < count; i++) {
		if (matches(detail, rules[i].rule, attr)) {
			detail->rule = rules[i].rule;
			detail->space = rules[i].space;
			return true;
		}
	}
	return false;
}

struct ks_clue ks_clue_of(const struct ks_kvm_arch *arch, const struct ks_attr *attr,
			  unsigned int wanted)
{
	const struct ks_kvm_rule *exit = ks_kvm_exit_rule(arch);
	const struct ks_kvm_rule ip = { exit->system, exit->event, .fields = { arch->ip_field } };
	struct ks_clue detail = { 0 };

	if (!ks_attr_suits_rules(attr))
		return detail;
	if (matches(&detail, &ip, attr))
		detail.kind = KS_CLUE_IP;
	else if (matches_access(&detail, arch, attr))
		detail.kind = KS_CLUE_ACCESS;
	for (size_t i = 0; !detail.kind && i < KS_ARRAY_LEN(common_events); i++)
		if (matches(&detail, &common_events[i].rule, attr))
			detail.kind = common_events[i].kind;
	return detail.kind & wanted ? detail : (struct ks_clue){ 0 };
}

static void change_state(struct ks_story *story, enum ks_thread_state state, uint64_t now_ns)
{
	uint64_t spent_ns = now_ns > story->since_ns ? now_ns - story->since_ns : 0;

	if (story->state == KS_THREAD_SLEEPS)
		story->sleeping_ns += spent_ns;
	else if (story->state == KS_THREAD_WAITS)
		story->waiting_ns += spent_ns;
	story->state = state;
	story->since_ns = now_ns;
}

static void switch_out(struct ks_story *story, uint64_t prev_state, uint64_t now_ns)
{
	story->lacks_switches |= story->state != KS_THREAD_RUNS;
	change_state(story, prev_state & KS_SLEEP_STATES ? KS_THREAD_SLEEPS : KS_THREAD_WAITS,
		     now_ns);
}

static void switch_in(struct ks_story *story, uint64_t now_ns)
{
	story->lacks_switches |= story->state == KS_THREAD_RUNS;
	/* A wake-up from another CPU can be traced before the sleeper has switched out. */
	if (story->woken_early && story->state == KS_THREAD_SLEEPS)
		story->state = KS_THREAD_WAITS;
	story->woken_early = false;
	change_state(story, KS_THREAD_RUNS, now_ns);
}

static void wake(struct ks_story *story, uint64_t now_ns)
{
	story->woken_early = story->state == KS_THREAD_RUNS;
	if (story->state == KS_THREAD_SLEEPS)
		change_state(story, KS_THREAD_WAITS, now_ns);
}

static uint64_t field(const struct ks_clue *detail, size_t index, const struct ks_hit *hit)
{
	return ks_field_u64(&detail->fields.list[index], hit->raw);
}

void ks_clue_apply_scheduling(const struct ks_clue *detail, const struct ks_hit *hit,
			      const struct ks_map *details_by_tid)
{
	struct ks_story *story = ks_map_get(details_by_tid, field(detail, 0, hit));

	if (detail->kind == KS_CLUE_WAKEUP) {
		if (story)
			wake(story, hit->time_ns);
		return;
	}
	if (story)
		switch_out(story, field(detail, 1, hit), hit->time_ns);
	story = ks_map_get(details_by_tid, field(detail, 2, hit));
	if (story)
		switch_in(story, hit->time_ns);
}
