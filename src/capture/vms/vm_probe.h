/* vm_probe.h - what /proc and debugfs show of one process that may be a VMM. */
#pragma once
#include "capture/vms/vm_identity.h"
#include "capture/vms/vms.h"

/* Set @pid and leave the rest zero. */
struct ks_vm_probe {
	int32_t pid;

	/* ks_vm_probe_descriptors() sets these. */
	bool holds_vm, is_hidden;
	struct ks_ints vm_fds;
	KS_VEC(struct ks_vm_vcpu) vcpus; /* by rising id */

	/* ks_vm_probe_details() sets these, and the vCPUs' threads. */
	uint64_t start_time_ns;
	int32_t forked_from; /* its parent; 0 once it has called exec */
	struct ks_vm_identity identity;
	char *cgroup;
};

void ks_vm_probe_fini(struct ks_vm_probe *probe);

void ks_vm_probe_descriptors(struct ks_vm_probe *probe);
/* Returns false if the process has ended. @debugfs is the mount point, or "". */
bool ks_vm_probe_details(struct ks_vm_probe *probe, const char *debugfs);

/* Whether the process only inherited a VMM's descriptors by fork. KVM refuses its ioctls. */
bool ks_vm_probe_is_inherited(const struct ks_vm_probe *probe);
