/*
 * vm_names.h - tells apart VMs that share a name, as in a migration, or that reuse a pid.
 *
 * A name and a pid together identify a VM; one that repeats both is renamed "NAME#2". Output shows
 * a VM's label, which is its name, or "NAME:PID" if another VM has the same name. A label has only
 * the short form of a container id.
 */
#pragma once
#include "base/interner.h"
#include "machine/model/machine.h"

/* How many VMs had the pid of @vm before it. The boots of one guest are one VM. */
uint32_t ks_machine_pid_reuses(const struct ks_machine *vm);

/* Returns the VM's name without any "#2" suffix. */
const char *ks_machine_plain_name(struct ks_machines *machines, const struct ks_machine *vm);

/* A VM's identity in a recording or a live meter. */
struct ks_vm_id {
	const char *name;
	int32_t pid;
	uint64_t start_ns; /* differs between VMs that have one name and one pid */
};

/* The strings live as long as the set that they came from. */
struct ks_vm_names {
	const char *name, *label;
};

/* The VMs that one result has to tell apart. All zeroes is an empty set. */
struct ks_vm_labels {
	struct ks_interner texts, ids, pairs; /* a pair is a name and a pid */
	KS_VEC(const char *) names;	      /* by the number of an id */
	struct ks_map first_ids;	      /* by short name: the first id that had it */
	struct ks_map shared_names;
	size_t machines_added;
};

void ks_vm_labels_fini(struct ks_vm_labels *labels);

/* Adds @vm if it is new. A label is final once all VMs have been added. */
struct ks_vm_names ks_vm_labels_get(struct ks_vm_labels *labels, struct ks_vm_id vm);

/* Adds the VMs that @machines have had so far. */
void ks_vm_labels_add_machines(struct ks_vm_labels *labels, struct ks_machines *machines);

/* Returns the label of @vm among all VMs that @machines have had so far. */
const char *ks_machine_label(struct ks_vm_labels *labels, struct ks_machines *machines,
			     const struct ks_machine *vm);
