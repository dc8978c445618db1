#include "serve/stalls.h"

/* A vCPU that its guest has not started is not stalled, and has none of these. */
struct stalled_vcpu {
	uint64_t edge_ns;  /* its stalled time in the last interval in which it ran or idled */
	uint64_t whole_ns; /* the intervals since then */
};

static void free_vcpus(struct ks_map *vcpus)
{
	KS_MAP_FOR_EACH(slot, vcpus)
		free(slot->value);
	ks_map_fini(vcpus);
}

void ks_stalls_fini(struct ks_stalls *stalls)
{
	free_vcpus(&stalls->vcpus);
}

static void add_stall(struct ks_stalls *stalls, uint64_t time_ns, uint64_t now_ns)
{
	uint64_t number = now_ns / KS_STALL_STEP_NS;
	__auto_type step = &stalls->steps[number % KS_STALL_STEPS];

	step->longest_ns = step->number == number ? KS_MAX(step->longest_ns, time_ns) : time_ns;
	step->number = number;
}

void ks_stalls_add_vcpus(struct ks_stalls *stalls, const struct ks_vm_summary *vm, uint64_t now_ns)
{
	struct ks_map present = { 0 };

	stalls->earlier_bound_ns = stalls->bound_ns;
	stalls->bound_ns = 0;
	for (size_t i = 0; i < vm->vcpu_count; i++) {
		const struct ks_vcpu_account *account = vm->vcpus[i];
		const uint64_t *part_ns = account->counts.part_ns;
		uint64_t well_ns =
			part_ns[KS_PART_GUEST] + part_ns[KS_PART_POLL] + part_ns[KS_PART_IDLE];
		uint64_t stalled_ns = ks_wall_ns(part_ns) - well_ns;
		struct stalled_vcpu *vcpu = ks_map_remove(&stalls->vcpus, account->serial);

		if (!vcpu && !well_ns)
			continue;
		vcpu = vcpu ?: KS_NEW(struct stalled_vcpu);
		stalls->bound_ns =
			KS_MAX(stalls->bound_ns, vcpu->edge_ns + vcpu->whole_ns + stalled_ns);
		if (well_ns)
			*vcpu = (struct stalled_vcpu){ .edge_ns = stalled_ns };
		else if (part_ns[KS_PART_UNKNOWN])
			*vcpu = (struct stalled_vcpu){ .edge_ns = vcpu->edge_ns + vcpu->whole_ns +
								  stalled_ns };
		else
			vcpu->whole_ns += stalled_ns;
		add_stall(stalls, KS_MAX(vcpu->whole_ns, account->wakeup_ns.max), now_ns);
		ks_map_put(&present, account->serial, vcpu);
	}
	free_vcpus(&stalls->vcpus);
	stalls->vcpus = present;
}

/*
 * An exit that the budget has no room for was idle time, as when a guest turns a vCPU off by a
 * hypercall. The exits are read just before the budget, so one may belong to the earlier interval.
 */
void ks_stalls_add_exit(struct ks_stalls *stalls, uint64_t time_ns, uint64_t now_ns)
{
	uint64_t bound_ns = KS_MAX(stalls->bound_ns, stalls->earlier_bound_ns);

	if (time_ns <= bound_ns + bound_ns / 8)
		add_stall(stalls, time_ns, now_ns);
}

uint64_t ks_stalls_longest_ns(const struct ks_stalls *stalls, uint64_t now_ns)
{
	uint64_t longest_ns = 0;

	for (size_t i = 0; i < KS_STALL_STEPS; i++)
		if (now_ns / KS_STALL_STEP_NS - stalls->steps[i].number < KS_STALL_STEPS)
			longest_ns = KS_MAX(longest_ns, stalls->steps[i].longest_ns);
	return longest_ns;
}
