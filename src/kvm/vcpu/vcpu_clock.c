#include "kvm/vcpu/vcpu_clock.h"

void ks_vcpu_clock_init(struct ks_vcpu_clock *clock, const struct ks_header *header,
			const struct ks_kvm_arch *arch, uint64_t from_ns, uint64_t to_ns)
{
	*clock = (struct ks_vcpu_clock){ .rule_count = header->attrs.list.len,
					 .from_ns = from_ns,
					 .to_ns = to_ns };
	clock->rules = ks_arena_alloc(&clock->arena, clock->rule_count * sizeof(void *));
	for (const struct ks_kvm_rule *rule = arch->kinds->rules; rule->event; rule++) {
		const struct ks_attr *attr =
			ks_header_find_tracepoint(header, rule->system, rule->event);

		if (attr && (rule->is_entry || rule->is_exit))
			clock->rules[attr->index] = rule;
	}
}

void ks_vcpu_clock_fini(struct ks_vcpu_clock *clock)
{
	ks_map_fini(&clock->vcpus);
	ks_arena_fini(&clock->arena);
}

void ks_vcpu_clock_add(struct ks_vcpu_clock *clock, const struct ks_event *ev)
{
	clock->gaps += ev->type == PERF_RECORD_LOST || ev->type == KS_RECORD_UNDECODED;
	if (ev->type != PERF_RECORD_SAMPLE || ev->attr->index >= clock->rule_count ||
	    !clock->rules[ev->attr->index])
		return;

	uint64_t key = ks_key_of_pair((uint32_t)ev->pid, (uint32_t)ev->tid);
	uint64_t now_ns = KS_MIN(KS_MAX(ev->time_ns, clock->from_ns), clock->to_ns);
	struct ks_watched_vcpu *vcpu = ks_map_get(&clock->vcpus, key);

	if (!vcpu) {
		if (!clock->rules[ev->attr->index]->is_entry)
			return;
		vcpu = KS_ARENA_NEW(&clock->arena, struct ks_watched_vcpu);
		*vcpu = (struct ks_watched_vcpu){ ev->pid, ev->tid, .last_ns = now_ns };
		ks_map_put(&clock->vcpus, key, vcpu);
	}
	if (vcpu->gaps == clock->gaps && now_ns > vcpu->last_ns)
		vcpu->watched_ns += now_ns - vcpu->last_ns;
	vcpu->last_ns = KS_MAX(vcpu->last_ns, now_ns);
	vcpu->gaps = clock->gaps;
}
