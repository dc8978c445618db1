/* guest.h - what guest.bpf.c and its loader tell each other. */
#pragma once
#include <linux/types.h>

#define KS_BPF_GUEST_REGIONS 32
#define KS_BPF_GUEST_SLOTS 1024
#define KS_BPF_GUEST_REGISTERS 31

struct ks_bpf_region {
	__u64 gpa, hva, size;
};

/* What KVM knows of one VM. */
struct ks_bpf_vm_facts {
	__u64 kvm; /* the address of its struct kvm, which names it from here on */
	__u64 root_gpa, code_gva;
	__u32 is_protected, slot_count;
	struct ks_bpf_region slots[KS_BPF_GUEST_SLOTS];
};

/* How to read one guest's kernel. Offsets are in bytes. */
struct ks_bpf_guest {
	__u64 root_gpa, frame_mask, block_mask, block_value;
	__u32 page_shift, address_bits;
	__u32 task_tid, task_pid, task_comm, task_stack, task_mm, task_exec_id, mm_root;
	__u32 stack_bytes;
	__u32 user_ip, user_sp, user_fp; /* where they are saved, in a task's kernel stack */
	__u32 region_count;
	struct ks_bpf_region regions[KS_BPF_GUEST_REGIONS];
};

struct ks_bpf_vcpu_key {
	__u64 kvm, vcpu;
};

/* One sample's guest. Pieces of memory follow it, each a head and bytes up to a multiple of 8. */
struct ks_bpf_capture {
	__u64 time_ns; /* the sample's own; 0 where the kernel takes that only afterwards */
	__u64 kvm;
	__u64 task, stack, mm, exec_id;
	__s32 pid, tid;
	char comm[16];
	__u32 has_sp, piece_bytes;
	__u64 sp, regs[KS_BPF_GUEST_REGISTERS];
};

struct ks_bpf_piece {
	__u64 gva, size;
};
