/* vm_probe.h - what /proc and debugfs show of one process that may be a VMM. */
#pragma once
#include "capture/vms/vm_identity.h"
#include "capture/vms/vms.h"

/* Begins as all zeroes but for @pid. */
struct ks_vm_probe {
	int32_t pid;

	/* From its descriptors. */
	bool holds_vm, is_hidden;
	struct ks_ints vm_fds;
	KS_VEC(struct ks_vm_vcpu) vcpus; /* by rising id */

	/* From its details, which also give the vCPUs their threads. */
	uint64_t start_time_ns;
	int32_t forked_from; /* 0 once it runs a program of its own */
	struct ks_vm_identity identity;
	char *cgroup;
};

void ks_vm_probe_fini(struct ks_vm_probe *probe);

void ks_vm_probe_descriptors(struct ks_vm_probe *probe);
/* False if the process has ended. @debugfs is where that is mounted, or "". */
bool ks_vm_probe_details(struct ks_vm_probe *probe, const char *debugfs);

/* Whether it only inherited its VM from a VMM that forked it. KVM serves no such process. */
bool ks_vm_probe_is_heir(const struct ks_vm_probe *probe);
