/* exit_threads.h - each vCPU's guest task. guest.bpf.c keeps this map, and exits.bpf.c reads it. */
#pragma once
#include "capture/bpf/kernel.h"

#include "capture/bpf/guest.h"

struct exit_thread {
	struct ks_bpf_exit_task task;
	__u32 epoch, is_output;
	__u64 kvm;
	__u64 variable_hva; /* of its pointer to the current task; 0 if its guest is not followed */
	__u64 task_gva, tid_hva, comm_hva;
};

/* By pid and tid. A thread that is pushed out only has its task output again. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct exit_thread);
} exit_threads SEC(".maps");

static __always_inline struct exit_thread *this_exit_thread(void)
{
	__u64 id = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&exit_threads, &id);
}
