#include "capture/vms/vm_threads.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/host/process.h"
#include "machine/model/vcpu_names.h"

#define MIN_PAUSE_NS KS_NS_PER_S
#define MAX_PAUSE_NS (10 * KS_NS_PER_S)
#define KTHREADD_PID 2

void ks_vm_threads_fini(struct ks_vm_threads *threads)
{
	free(threads->list.items);
}

static void add_vmm_threads(struct ks_vm_threads *threads, const struct ks_vm *vm)
{
	KS_SCOPED(ks_ints) tids = { 0 };

	ks_list_numbered(&tids, "/proc/%d/task", vm->pid);
	KS_VEC_FOR_EACH(tid, &tids)
		if (!ks_vm_vcpu_of_thread(vm, *tid))
			KS_VEC_PUSH(&threads->list, (struct ks_vm_thread){ vm->pid, *tid });
}

/* Up to Linux 6.3 a vhost worker is a kernel thread, and from 6.17 on a VMM may ask for that. */
static void add_kernel_threads(struct ks_vm_threads *threads, const struct ks_vms *vms)
{
	KS_SCOPED(ks_ints) pids = { 0 };

	if (!threads->list.len || access("/sys/module/vhost", F_OK))
		return;
	ks_list_numbered(&pids, "/proc");
	KS_VEC_FOR_EACH(pid, &pids) {
		KS_AUTO_FREE char *comm = ks_read_text("/proc/%d/comm", *pid);
		struct ks_process_stat stat;

		if (!comm || !ks_starts_with(comm, "vhost-") || !ks_process_stat(*pid, &stat) ||
		    stat.parent_pid != KTHREADD_PID)
			continue;

		const struct ks_vm *vm =
			ks_vms_find(vms, ks_process_of_thread(ks_vmm_pid_of_helper_name(comm)));

		if (vm && !vm->ended)
			KS_VEC_PUSH(&threads->list, (struct ks_vm_thread){ vm->pid, *pid });
	}
}

bool ks_vm_threads_update(struct ks_vm_threads *threads, const struct ks_vms *vms)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC), revisions = 0;

	KS_VEC_FOR_EACH(vm, &vms->list)
		revisions += ks_hash_pair((*vm)->serial, (*vm)->revision);
	if (threads->listed_ns &&
	    now_ns - threads->listed_ns <
		    (revisions == threads->revisions ? MAX_PAUSE_NS : MIN_PAUSE_NS))
		return false;
	threads->listed_ns = now_ns;
	threads->revisions = revisions;
	threads->list.len = 0;
	KS_VEC_FOR_EACH(vm, &vms->list)
		if (!(*vm)->ended)
			add_vmm_threads(threads, *vm);
	add_kernel_threads(threads, vms);
	return true;
}
