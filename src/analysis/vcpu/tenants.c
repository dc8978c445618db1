#include "analysis/vcpu/tenants.h"

#include "base/text.h"
#include "machine/model/vcpu_names.h"

void ks_tenants_init(struct ks_tenants *tenants, const struct ks_machines *machines,
		     const struct ks_budget *budget)
{
	*tenants = (struct ks_tenants){ .machines = machines };
	KS_VEC_FOR_EACH(item, &budget->accounts) {
		struct ks_vcpu_account *account = *item;

		if (account->left_out)
			continue;
		ks_map_put(&tenants->chosen_vms,
			   ks_process_key(account->vm_pid, account->vm_start_ns), account);
		ks_map_put(&tenants->chosen_pids, (uint32_t)account->vm_pid, account);
	}
}

void ks_tenants_fini(struct ks_tenants *tenants)
{
	ks_map_fini(&tenants->chosen_vms);
	ks_map_fini(&tenants->chosen_pids);
}

bool ks_is_other_tenant(const struct ks_tenants *tenants, const struct ks_host_task *task)
{
	const struct ks_machines *machines = tenants->machines;
	const struct ks_thread *thread = ks_map_get(&machines->host->threads, (uint32_t)task->tid);
	int32_t pid = task->pid <= 0 && thread ? thread->process->pid : task->pid;
	int32_t served_pid = ks_vmm_pid_of_helper_name(task->comm);

	if (!task->tid ||
	    ks_map_get(&tenants->chosen_vms, ks_process_key(pid, task->process_start_ns)))
		return false;
	if (served_pid > 0) {
		const struct ks_thread *owner =
			ks_map_get(&machines->host->threads, (uint32_t)served_pid);

		return !ks_map_get(&tenants->chosen_pids,
				   (uint32_t)(owner ? owner->process->pid : served_pid));
	}
	/* KVM's recovery thread also has a pid in its name, but a comm is too short to hold it. */
	return (pid > 0 && ks_map_get(&machines->by_pid, (uint32_t)pid)) ||
	       ks_vcpu_index_of_thread_name(task->comm) >= 0 ||
	       ks_starts_with(task->comm, "kvm-nx-lpage");
}

static void hide_culprits(const struct ks_tenants *tenants, struct ks_vcpu_account *victim)
{
	__auto_type all = victim->culprits;

	victim->culprits = (typeof(all)){ 0 };
	KS_VEC_FOR_EACH(culprit, &all)
		ks_account_blame(victim,
				 ks_is_other_tenant(tenants, &culprit->task) ? &KS_ANOTHER_VM
									     : &culprit->task,
				 culprit->cpu, culprit->time_ns);
	free(all.items);
}

/* A VM can raise interrupts in another through a shared device, such as ivshmem. */
static void hide_wakers(const struct ks_tenants *tenants, struct ks_vcpu_account *vcpu)
{
	__auto_type all = vcpu->wakers;

	vcpu->wakers = (typeof(all)){ 0 };
	KS_VEC_FOR_EACH(waker, &all)
		ks_account_add_wakes(vcpu,
				     ks_is_other_tenant(tenants, &waker->task) ? &KS_ANOTHER_VM
									       : &waker->task,
				     waker->wakes);
	free(all.items);
}

void ks_budget_hide_other_tenants(struct ks_budget *budget, const struct ks_machines *machines)
{
	KS_SCOPED(ks_tenants) tenants;

	ks_tenants_init(&tenants, machines, budget);
	KS_MAP_FOR_EACH(slot, &budget->by_serial) {
		hide_culprits(&tenants, slot->value);
		hide_wakers(&tenants, slot->value);
	}
}
