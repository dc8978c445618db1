/* vm_threads.h - the threads that work for the running VMs without being their vCPUs. */
#pragma once
#include "capture/vms/vms.h"

struct ks_vm_thread {
	int32_t vm_pid, tid; /* a thread of the VMM, or a kernel thread of vhost */
};

/* All zeroes is a list that has never been filled. */
struct ks_vm_threads {
	KS_VEC(struct ks_vm_thread) list;
	uint64_t listed_ns, revisions;
};

void ks_vm_threads_fini(struct ks_vm_threads *threads);

/*
 * Lists the threads again if the VMs have changed or some seconds have passed, but never twice in
 * a second. Returns whether it has. A vCPU whose thread is not known yet is listed too.
 */
bool ks_vm_threads_update(struct ks_vm_threads *threads, const struct ks_vms *vms);
