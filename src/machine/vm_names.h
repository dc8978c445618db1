/*
 * vm_names.h - tells apart VMs that have one name, as in a migration, or one pid in turn.
 *
 * A VM's name and pid together identify it: a VM that has both of an earlier one is "NAME#2".
 * People read its label, which is its name, or "NAME:PID" where another VM has that name too.
 */
#pragma once
#include "base/interner.h"
#include "machine/machine.h"

/* How many VMs had the pid of @vm before it. The boots of one guest are one VM. */
uint32_t ks_machine_pid_reuses(const struct ks_machine *vm);

/* Its name without any "#2". */
const char *ks_machine_plain_name(struct ks_machines *machines, const struct ks_machine *vm);

/* Whether --vm @text means a VM: by its @name, its @pid, or both as in a label. */
bool ks_text_means_vm(const char *text, const char *name, int32_t pid);

/* A VM as its source knows it. */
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
	struct ks_map first_ids;	      /* by name: the first id that had it */
	struct ks_map shared_names;
	size_t machines_added;
};

void ks_vm_labels_fini(struct ks_vm_labels *labels);

/* Adds @vm if it is new. A label is final once all VMs have been added. */
struct ks_vm_names ks_vm_labels_get(struct ks_vm_labels *labels, struct ks_vm_id vm);

/* Adds the VMs that @machines have had so far. */
void ks_vm_labels_add_machines(struct ks_vm_labels *labels, struct ks_machines *machines);

/* The label of @vm among all of those. */
const char *ks_machine_label(struct ks_vm_labels *labels, struct ks_machines *machines,
			     const struct ks_machine *vm);
