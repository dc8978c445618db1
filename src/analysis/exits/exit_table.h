/* exit_table.h - exit durations by VM, vCPU and key, from a recording or from BPF. */
#pragma once
#include "base/histogram.h"
#include "base/interner.h"
#include "kvm/exits/key_names.h"
#include "machine/model/vm_names.h"
#include "result/view.h"

/* The VM and vCPU of a group of exits. A member that is not grouped by is left unknown. */
struct ks_exit_owner {
	const char *vm;	      /* borrowed; NULL if unknown */
	int32_t vm_pid, vcpu; /* -1 if unknown */
	uint64_t vm_start_ns; /* or any number that tells apart VMs with one pid */
};

#define KS_ANY_EXIT_OWNER ((struct ks_exit_owner){ .vm_pid = -1, .vcpu = -1 })

/* Where in the guest a group's exits happen, in which task and for which access. All zeroes is
 * unknown. */
struct ks_exit_site {
	const char *symbol, *mode; /* borrowed */
	uint64_t ip;		   /* only where there is no symbol */
	struct ks_access access;
	const char *comm;  /* borrowed; of the guest's task, or NULL if that is unknown */
	int32_t guest_pid; /* valid with @comm */
};

/* The exits of one key. */
struct ks_exit_tally {
	struct ks_histogram durations;
	uint64_t vmm_count, vmm_ns;	  /* of the exits that went to the VMM */
	uint64_t waiting_ns, sleeping_ns; /* parts of the total duration */
	uint64_t unsplit_ns;		  /* the time of exits whose parts are unknown */
	uint32_t load_number; /* of its key, once ks_exit_loads_number() has been asked */
};

struct ks_exit_group {
	struct ks_exit_owner owner;
	struct ks_exit_site site;
	struct ks_map by_key; /* of struct ks_exit_tally */
};

/* Set @kind and leave the rest zeroes. */
struct ks_exit_table {
	const struct ks_kvm_kind *kind;
	KS_VEC(struct ks_exit_group *) groups;
	struct ks_map by_identity; /* groups, by their identity's number in @interned */
	struct ks_interner interned;
	struct ks_arena arena;
	size_t key_count;
	bool lost_detail; /* see ks_exit_table_add() */
};

struct ks_exit_view {
	const char *sort_key; /* as for --key; checked by ks_exit_sort_key_check() */
	bool by_vm, by_vcpu, by_symbol, by_access, by_comm, by_pid;
	bool histogram;
	bool knows_vmm, knows_split;	  /* whether the tallies have those members */
	bool knows_tasks;		  /* some exit has one */
	bool widen_ranges;		  /* merge RAM ranges until the rows fit a screen */
	const char *selection;		  /* for the heading, such as "all VMs, all VCPUs" */
	const struct ks_key_names *names; /* may be NULL */
	uint64_t lost_events;

	/* Returns the devices of a VM, or NULL if they are unknown. It may itself be NULL. */
	const struct ks_device_map *(*find_devices)(const void *context,
						    const struct ks_exit_owner *owner);
	const void *devices_context;
};

static inline const struct ks_device_map *ks_exit_view_devices(const struct ks_exit_view *view,
							       const struct ks_exit_owner *owner)
{
	return view->find_devices ? view->find_devices(view->devices_context, owner) : NULL;
}

/* Gives @site what @view splits by of a guest's task. @comm is NULL if that is unknown. */
static inline void ks_exit_site_set_task(struct ks_exit_site *site, const struct ks_exit_view *view,
					 int32_t pid, const char *comm)
{
	site->comm = view->by_comm ? comm : view->by_pid && comm ? "" : NULL;
	site->guest_pid = view->by_pid && comm ? pid : 0;
}

/* Leaves an empty table of the same kind. */
void ks_exit_table_fini(struct ks_exit_table *table);

/* Finds or adds the group of @owner, and copies the VM's name. Groups and tallies never move. */
struct ks_exit_group *ks_exit_table_group(struct ks_exit_table *table, struct ks_exit_owner owner);
/* Adds another group for @owner, whose site the caller names later. */
struct ks_exit_group *ks_exit_table_add_group(struct ks_exit_table *table,
					      struct ks_exit_owner owner);

#define KS_MAX_EXIT_KEYS 131072

/*
 * Adds to a live table, which a guest could otherwise make grow for ever. Beyond KS_MAX_EXIT_KEYS,
 * new sites count as unknown and new addresses as KS_OTHER_ACCESSES.
 */
void ks_exit_table_add(struct ks_exit_table *table, struct ks_exit_owner owner,
		       const struct ks_exit_site *site, uint64_t key,
		       const struct ks_exit_tally *tally);

/* Adds the VMs of all groups to @labels. */
void ks_exit_table_list_vms(const struct ks_exit_table *table, struct ks_vm_labels *labels);

static inline struct ks_vm_names ks_exit_owner_names(struct ks_vm_labels *labels,
						     const struct ks_exit_owner *owner)
{
	return ks_vm_labels_get(labels,
				(struct ks_vm_id){ owner->vm, owner->vm_pid, owner->vm_start_ns });
}

void ks_exit_tally_merge(struct ks_exit_tally *sum, const struct ks_exit_tally *more);

/* Adds a cleared tally for @key, which @group lacks. */
struct ks_exit_tally *ks_exit_table_add_key(struct ks_exit_table *table,
					    struct ks_exit_group *group, uint64_t key);

static inline struct ks_exit_tally *ks_exit_table_tally(struct ks_exit_table *table,
							struct ks_exit_group *group, uint64_t key)
{
	return ks_map_get(&group->by_key, key) ?: ks_exit_table_add_key(table, group, key);
}
