#include "kvm/exits/details.h"

static const struct {
	enum ks_exit_detail kind;
	struct ks_kvm_rule rule;
} common_events[] = {
	{ KS_EXIT_DETAIL_VMM, { .system = "kvm", .event = "kvm_userspace_exit" } },
	/* This event follows a nested guest's exit. It clears the address, which is not L1's. */
	{ KS_EXIT_DETAIL_IP, { .system = "kvm", .event = "kvm_nested_vmexit" } },
	{ KS_EXIT_DETAIL_SWITCH,
	  { "sched", "sched_switch", .fields = { "prev_pid", "prev_state", "next_pid" } } },
	{ KS_EXIT_DETAIL_WAKEUP, { "sched", "sched_waking", .fields = { "pid" } } },
	{ KS_EXIT_DETAIL_WAKEUP, { "sched", "sched_wakeup", .fields = { "pid" } } },
};

static bool matches(struct ks_exit_detail_event *detail, const struct ks_kvm_rule *rule,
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
			if (rule->decode && count < KS_MAX_ACCESS_RULES)
				out[count++] = (struct ks_access_rule){ rule, kind->space };
	}
	return count;
}

static bool matches_access(struct ks_exit_detail_event *detail, const struct ks_kvm_arch *arch,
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

struct ks_exit_detail_event ks_exit_detail_event_of(const struct ks_kvm_arch *arch,
						    const struct ks_attr *attr, unsigned int wanted)
{
	const struct ks_kvm_rule *exit = ks_kvm_exit_rule(arch);
	const struct ks_kvm_rule ip = { exit->system, exit->event, .fields = { arch->ip_field } };
	struct ks_exit_detail_event detail = { 0 };

	if (!ks_attr_suits_rules(attr))
		return detail;
	if (matches(&detail, &ip, attr))
		detail.kind = KS_EXIT_DETAIL_IP;
	else if (matches_access(&detail, arch, attr))
		detail.kind = KS_EXIT_DETAIL_ACCESS;
	for (size_t i = 0; !detail.kind && i < KS_ARRAY_LEN(common_events); i++)
		if (matches(&detail, &common_events[i].rule, attr))
			detail.kind = common_events[i].kind;
	return detail.kind & wanted ? detail : (struct ks_exit_detail_event){ 0 };
}

static void change_state(struct ks_exit_details *details, enum ks_thread_state state,
			 uint64_t now_ns)
{
	uint64_t spent_ns = now_ns > details->since_ns ? now_ns - details->since_ns : 0;

	if (details->state == KS_THREAD_SLEEPS)
		details->sleeping_ns += spent_ns;
	else if (details->state == KS_THREAD_WAITS)
		details->waiting_ns += spent_ns;
	details->state = state;
	details->since_ns = now_ns;
}

static void switch_out(struct ks_exit_details *details, uint64_t prev_state, uint64_t now_ns)
{
	details->lacks_switches |= details->state != KS_THREAD_RUNS;
	change_state(details, prev_state & KS_SLEEP_STATES ? KS_THREAD_SLEEPS : KS_THREAD_WAITS,
		     now_ns);
}

static void switch_in(struct ks_exit_details *details, uint64_t now_ns)
{
	details->lacks_switches |= details->state == KS_THREAD_RUNS;
	/* A wake-up from another CPU can be traced before the sleeper has switched out. */
	if (details->woken_early && details->state == KS_THREAD_SLEEPS)
		details->state = KS_THREAD_WAITS;
	details->woken_early = false;
	change_state(details, KS_THREAD_RUNS, now_ns);
}

static void wake(struct ks_exit_details *details, uint64_t now_ns)
{
	details->woken_early = details->state == KS_THREAD_RUNS;
	if (details->state == KS_THREAD_SLEEPS)
		change_state(details, KS_THREAD_WAITS, now_ns);
}

static uint64_t field(const struct ks_exit_detail_event *detail, size_t index,
		      const struct ks_hit *hit)
{
	return ks_field_u64(&detail->fields.list[index], hit->raw);
}

void ks_exit_details_apply_sched(const struct ks_exit_detail_event *detail,
				 const struct ks_hit *hit, const struct ks_map *details_by_tid)
{
	struct ks_exit_details *details = ks_map_get(details_by_tid, field(detail, 0, hit));

	if (detail->kind == KS_EXIT_DETAIL_WAKEUP) {
		if (details)
			wake(details, hit->time_ns);
		return;
	}
	if (details)
		switch_out(details, field(detail, 1, hit), hit->time_ns);
	details = ks_map_get(details_by_tid, field(detail, 2, hit));
	if (details)
		switch_in(details, hit->time_ns);
}
