/*
 * kmem_owners.h - whom an allocation is charged to. While reading, that is the process that made
 * it. Which processes are VMs is settled at the end, as a VMM allocates before it is known as one.
 */
#pragma once
#include "analysis/kmem/kmem_sites.h"
#include "machine/model/filter.h"
#include "machine/model/vm_names.h"

struct ks_kmem_owner {
	struct ks_thread *leader; /* NULL for interrupts, or if owners are not told apart */
	struct ks_map slab_sites; /* its tallies, by call site */
	bool runs_vm;

	/* ks_kmem_owners_settle() fills in the rest. */
	bool selected;
	struct ks_kmem_owner *account;	/* its VM's owner, or else the unattributed one */
	const char *vm_name, *vm_label; /* NULL unless this is a VM's account */
};

/* Set @machines and leave the rest zeroes. */
struct ks_kmem_owners {
	struct ks_machines *machines;
	struct ks_kmem_owner unattributed;
	struct ks_map by_process;
	KS_VEC(struct ks_kmem_owner *) list;
	struct ks_vm_labels labels;
	struct ks_arena arena;
};

void ks_kmem_owners_fini(struct ks_kmem_owners *owners);

/* Returns the owner for the task in which @hit happened. */
struct ks_kmem_owner *ks_kmem_owners_get(struct ks_kmem_owners *owners, const struct ks_hit *hit);

/* perf's recordings name no VMs, but a process that allocates inside KVM runs one. */
void ks_kmem_owners_find_vmms(const struct ks_kmem_tallies *callers, struct ks_machines *machines);

void ks_kmem_owners_settle(struct ks_kmem_owners *owners, const struct ks_filter *filter);
