/*
 * guest_kernel.h - the members of the host's structs that guest.bpf.c reads. libbpf relocates them,
 * and a name's ___suffix marks another form of the same struct.
 */
#pragma once
#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct task_struct {
	struct pid *thread_pid;
	struct task_struct *group_leader;
	struct hlist_head preempt_notifiers;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
};

struct path {
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	void *private_data;
};

struct bpf_iter__task_file {
	struct task_struct *task;
	struct file *file;
};

struct perf_sample_data {
	__u64 sample_flags, time;
};

struct bpf_perf_event_data_kern {
	struct perf_sample_data *data;
};

struct kvm_memory_slot {
	struct hlist_node id_node[2];
	__u64 base_gfn;
	unsigned long npages, userspace_addr;
	__u32 flags;
};

struct kvm_memslots {
	__u64 generation;
	struct hlist_head id_hash[128];
	int node_idx;
};

/* Before Linux 5.17. */
struct kvm_memslots___array {
	int used_slots;
	struct kvm_memory_slot memslots[];
};

struct kvm_arch {
	__u64 wall_clock;
};

struct kvm_protected_vm {
	_Bool enabled, is_protected; /* one flag, which was renamed */
};

struct kvm_arch___arm64 {
	struct kvm_protected_vm pkvm;
};

struct kvm {
	struct kvm_memslots *memslots[1];
	struct kvm_arch arch;
};

struct kvm_vcpu_arch {
	unsigned long regs[1], cr3;
	unsigned long rip; /* from Linux 7.x; before, it is the last of @regs */
	__u8 handling_intr_from_guest;
	_Bool guest_state_protected;
};

struct kvm_vcpu_arch___word {
	__u32 regs_avail;
};

struct kvm_vcpu_arch___bitmap {
	unsigned long regs_avail[1];
};

struct user_pt_regs {
	__u64 regs[1], sp, pc;
};

struct kvm_cpu_context {
	struct user_pt_regs regs;
	__u64 sys_regs[1];
};

struct kvm_vcpu_arch___arm64 {
	struct kvm_cpu_context ctxt;
};

struct preempt_notifier {
	struct hlist_node link;
};

struct kvm_vcpu_stat {
	__u64 guest_mode;
};

struct kvm_vcpu {
	struct kvm *kvm;
	struct preempt_notifier preempt_notifier;
	int vcpu_id;
	struct kvm_vcpu_arch arch;
	struct kvm_vcpu_stat stat;
};

#pragma clang attribute pop

enum vcpu_sysreg { TTBR1_EL1, VBAR_EL1 };
