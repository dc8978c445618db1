#include "analysis/exits/exit_loads.h"

#include "base/patterns.h"

void ks_exit_loads_fini(struct ks_exit_loads *loads)
{
	KS_VEC_FOR_EACH(load, &loads->list) {
		free((*load)->by_reason.items);
		ks_map_fini(&(*load)->by_access);
	}
	free(loads->list.items);
	free(loads->reasons.items);
	ks_map_fini(&loads->by_pid);
	ks_arena_fini(&loads->arena);
}

struct ks_exit_load *ks_exit_loads_add(struct ks_exit_loads *loads, struct ks_exit_owner owner,
				       int32_t tid)
{
	struct ks_exit_load *load = KS_ARENA_NEW(&loads->arena, struct ks_exit_load);

	load->owner = owner;
	load->owner.vm = ks_arena_strdup(&loads->arena, owner.vm);
	load->tid = tid;
	load->next_of_pid = ks_map_get(&loads->by_pid, (uint32_t)owner.vm_pid);
	ks_map_put(&loads->by_pid, (uint32_t)owner.vm_pid, load);
	KS_VEC_PUSH(&loads->list, load);
	return load;
}

bool ks_exit_reason_is_fault(const char *name)
{
	static const char *const faults[] = { "npf", "ept_violation", "?abt_low",
					      "*guest_page_fault", "h_*_storage" };

	return KS_MATCHES_ANY(name, faults, FNM_CASEFOLD);
}

static struct ks_exit_reason describe_reason(struct ks_exit_loads *loads, uint64_t key)
{
	/* These cover all architectures. */
	static const char *const routine[] = {
		"*interrupt*",	    "vintr",  "*nmi*",	     "msr*",
		"apic_*",	    "avic_*", "eoi_induced", "tpr_below_*",
		"preemption_timer", "irq*",   "sys64",	     "*decrementer",
		"h_*irr*",	    "h_eoi",
	};
	struct ks_exit_reason reason = { key, .is_halt = ks_kvm_is_halt(loads->kind, key) };
	KS_SCOPED(ks_buf) name = { 0 };

	ks_key_name(loads->names, loads->kind, key, &name);
	reason.name = ks_arena_strdup(&loads->arena, ks_buf_text(&name));
	reason.is_routine = KS_MATCHES_ANY(reason.name, routine, FNM_CASEFOLD);
	return reason;
}

uint32_t ks_exit_loads_number(struct ks_exit_loads *loads, uint64_t key)
{
	uint32_t index = 0;

	while (index < loads->reasons.len && loads->reasons.items[index].key != key)
		index++;
	if (index == loads->reasons.len && index < KS_MAX_LOAD_REASONS)
		KS_VEC_PUSH(&loads->reasons, describe_reason(loads, key));
	return index + 1;
}

void ks_exit_load_add_access(struct ks_exit_loads *loads, struct ks_exit_load *load,
			     struct ks_access access, struct ks_exit_sum sum)
{
	uint64_t key = (uint64_t)access.space << 56 ^ access.key;
	struct ks_access_sum *total = ks_map_get(&load->by_access, key);

	if (!total) {
		total = KS_ARENA_NEW(&loads->arena, struct ks_access_sum);
		total->access = access;
		ks_map_put(&load->by_access, key, total);
	}
	total->sum.count += sum.count;
	total->sum.time_ns += sum.time_ns;
}

static struct ks_exit_load *load_of(struct ks_exit_loads *loads, struct ks_exit_owner owner)
{
	struct ks_exit_load *load = ks_map_get(&loads->by_pid, (uint32_t)owner.vm_pid);

	while (load &&
	       (load->owner.vcpu != owner.vcpu || load->owner.vm_start_ns != owner.vm_start_ns))
		load = load->next_of_pid;
	return load ?: ks_exit_loads_add(loads, owner, -1);
}

void ks_exit_loads_add_table(struct ks_exit_loads *loads, const struct ks_exit_table *table,
			     uint64_t duration_ns)
{
	KS_VEC_FOR_EACH(item, &table->groups) {
		const struct ks_exit_group *group = *item;

		if (!group->owner.vm)
			continue;

		struct ks_exit_load *load = load_of(loads, group->owner);

		load->end_ns = duration_ns;
		KS_MAP_FOR_EACH(slot, &group->by_key) {
			const struct ks_exit_tally *tally = slot->value;
			struct ks_exit_sum sum = { tally->durations.count, tally->durations.sum };

			ks_exit_load_add(load, ks_exit_loads_number(loads, slot->key), sum);
			if (group->site.access.space)
				ks_exit_load_add_access(loads, load, group->site.access, sum);
		}
	}
}
