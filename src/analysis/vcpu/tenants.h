/*
 * tenants.h - keeps other tenants out of an export. An export of some VMs is passed on to their
 * owners, so it calls every other VM "another VM", and holds none of their names or ids.
 */
#pragma once
#include "kvm/vcpu/budget.h"
#include "machine/model/machine.h"

/* The chosen VMs are those with an account that is not left out. */
struct ks_tenants {
	const struct ks_machines *machines;
	struct ks_map chosen_vms, chosen_pids;
};

/* @machines must outlive @tenants. */
void ks_tenants_init(struct ks_tenants *tenants, const struct ks_machines *machines,
		     const struct ks_budget *budget);
void ks_tenants_fini(struct ks_tenants *tenants);

/* Whether @task is a thread of a VM that was not chosen, or a kernel thread that serves one. */
bool ks_is_other_tenant(const struct ks_tenants *tenants, const struct ks_host_task *task);

/* Merges each vCPU's culprits that belong to other tenants into KS_ANOTHER_VM. */
void ks_budget_hide_other_tenants(struct ks_budget *budget, const struct ks_machines *machines);
