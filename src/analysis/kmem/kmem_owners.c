#include "analysis/kmem/kmem_owners.h"

#include "base/text.h"
#include "machine/model/vcpu_names.h"

void ks_kmem_owners_fini(struct ks_kmem_owners *owners)
{
	KS_VEC_FOR_EACH(owner, &owners->list)
		ks_map_fini(&(*owner)->slab_sites);
	ks_map_fini(&owners->unattributed.slab_sites);
	ks_map_fini(&owners->by_process);
	free(owners->list.items);
	ks_vm_labels_fini(&owners->labels);
	ks_arena_fini(&owners->arena);
}

static struct ks_kmem_owner *owner_of(struct ks_kmem_owners *owners, struct ks_process *process)
{
	struct ks_machines *machines = owners->machines;
	struct ks_kmem_owner *owner = ks_map_get(&owners->by_process, (uintptr_t)process);

	if (KS_LIKELY(owner))
		return owner;
	owner = KS_ARENA_NEW(&owners->arena, struct ks_kmem_owner);
	owner->leader = ks_machine_thread(machines, machines->host, process->pid, process->pid);
	ks_map_put(&owners->by_process, (uintptr_t)process, owner);
	KS_VEC_PUSH(&owners->list, owner);
	return owner;
}

struct ks_kmem_owner *ks_kmem_owners_get(struct ks_kmem_owners *owners, const struct ks_hit *hit)
{
	const struct ks_thread *thread =
		ks_machine_thread(owners->machines, owners->machines->host, hit->pid, hit->tid);
	struct ks_kmem_owner *owner = owner_of(owners, thread->process);

	owner->runs_vm |= thread->vcpu >= 0;
	return owner;
}

/* Only these functions prove a VMM: KVM's others also run for modprobe and statistics readers. */
static bool serves_vmm(struct ks_kmem_site site)
{
	static const char *const prefixes[] = {
		"kvm_dev_ioctl", "kvm_create_vm", "kvm_vm_ioctl", "kvm_vcpu_ioctl",
		"kvm_arch_vcpu", "kvm_mmu_topup", "kvm_set_mem",  NULL,
	};

	if (!site.symbol)
		return !ks_text_compare(site.module, "[kvm]");
	return ks_symbol_has_prefix(site.symbol, prefixes);
}

void ks_kmem_owners_find_vmms(const struct ks_kmem_tallies *callers, struct ks_machines *machines)
{
	KS_VEC_FOR_EACH(tally, &callers->list) {
		const struct ks_kmem_key *key = &(*tally)->key;

		if (key->owner->leader && !key->owner->runs_vm)
			key->owner->runs_vm = serves_vmm(ks_kmem_site_of(machines, key));
	}
}

static void open_account(struct ks_kmem_owners *owners, struct ks_kmem_owner *owner)
{
	struct ks_machines *machines = owners->machines;
	struct ks_process *process = owner->leader->process;

	if (owner->runs_vm && !process->vm && process->pid > 0 &&
	    ks_map_get(&machines->host->processes, (uint32_t)process->pid) == process)
		ks_machines_get(machines, process->pid);
	owner->account = process->vm ? owner : &owners->unattributed;
	owner->vm_name = process->vm ? ks_machine_name(machines, process->vm) : NULL;
	owner->vm_label =
		process->vm ? ks_machine_label(&owners->labels, machines, process->vm) : NULL;
}

void ks_kmem_owners_settle(struct ks_kmem_owners *owners, const struct ks_filter *filter)
{
	struct ks_machines *machines = owners->machines;

	owners->unattributed.account = &owners->unattributed;
	owners->unattributed.selected = !ks_filter_selects_threads(filter);
	KS_VEC_FOR_EACH(owner, &owners->list)
		open_account(owners, *owner);

	/* The list grows if a VMM allocated only through its helpers. */
	for (size_t i = 0; i < owners->list.len; i++) {
		struct ks_kmem_owner *owner = owners->list.items[i], *payer = owner;
		int32_t served_pid = ks_vmm_pid_of_helper_name(owner->leader->comm);
		struct ks_process *served = served_pid > 0 ? ks_map_get(&machines->host->processes,
									(uint32_t)served_pid)
							   : NULL;

		if (served && served->vm) {
			payer = owner_of(owners, served);
			open_account(owners, payer);
			owner->account = payer;
		}
		owner->selected = ks_filter_takes_thread(filter, machines, payer->leader);
	}
}
