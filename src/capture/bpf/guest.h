/* guest.h - what guest.bpf.c and its loader tell each other. */
#pragma once
#include <linux/types.h>

#define KS_BPF_GUEST_SLOT_BITS 12
#define KS_BPF_GUEST_SLOTS (1 << KS_BPF_GUEST_SLOT_BITS)
#define KS_BPF_ALL_REGIONS 65536 /* of all guests together */
#define KS_BPF_GUEST_REGISTERS 31
#define KS_BPF_BLIND_STACK_BYTES 8192 /* this much of a stack is copied without sp */
#define KS_BPF_ENTRY_STACK_BYTES 256
#define KS_BPF_ROOT_ENTRIES 256
#define KS_BPF_NO_MEMBER (~0U)
/* The piece with this address, which no process can have, is a chain of Python frames. */
#define KS_BPF_PYTHON_CHAIN_GVA (1ULL << 62)

struct ks_bpf_region {
	__u64 gpa, hva, size;
};

/* What KVM knows of one VM. */
struct ks_bpf_kvm_state {
	__u64 kvm; /* the address of its struct kvm, which names it from here on */
	__u64 root_gpa, code_gva, data_gpa;
	__u32 is_protected;
	__u32 slot_generation, slot_count;
	struct ks_bpf_region slots[KS_BPF_GUEST_SLOTS];
};

/* How to read one guest's kernel. Offsets are in bytes. */
struct ks_bpf_guest {
	__u64 root_gpa, frame_mask, block_mask, block_value;
	__u64 uevent_seqnum_gpa; /* 0 if the kernel has none */
	__u32 page_shift, address_bits;
	__u32 task_tid, task_pid, task_comm;
	/* These may be KS_BPF_NO_MEMBER. An extension is a struct that holds the exec id. */
	__u32 task_stack, task_mm, task_extension, task_exec_id, mm_root;
	__u32 task_cgroups, set_cgroup; /* 0 if the kernel has no cgroups */
	__u32 task_tls, mm_stack_top;	/* 0 if unknown */
	__u64 vmemmap;			/* 0 if the next five are unknown */
	__u32 page_bytes, page_head, page_cache, cache_inode, inode_modified_ns;
	__u32 stack_bytes;
	__u32 user_ip, user_sp, user_fp,
		user_goroutine;		  /* where they are saved, in a task's kernel stack */
	__u32 first_region, region_count; /* its run of the map of regions, sorted by gpa */
};

struct ks_bpf_vm {
	struct ks_bpf_guest guest;
	/*
	 * The upper half of the root table on x86-64; else zeroes. No vCPU runs on that table, so
	 * swapping or NUMA balancing can hide its page from BPF for long.
	 */
	__u64 root_entries[KS_BPF_ROOT_ENTRIES];
};

struct ks_bpf_vcpu_key {
	__u64 kvm, vcpu;
};

struct ks_bpf_process_key {
	__u64 kvm, mm;
	__u32 pid, exec_id;
};

/* Where a vCPU's variables are, as in struct ks_guest_cpu. */
struct ks_bpf_guest_cpu {
	__u64 task_gva, irq_stack_gva, irq_flag_gva, irq_idle_flag, next_task_gva, entry_top_gva;
};

/* Where a user address lay, as in struct ks_guest_page. */
struct ks_bpf_page {
	__u64 gpa, inode, modified_ns;
};

/* A guest at one sample. Pieces of memory follow, each a ks_bpf_piece and bytes padded to 8. */
struct ks_bpf_capture {
	__u64 time_ns; /* the sample's own; 0 where the kernel takes that only afterwards */
	__u64 kvm;
	__u64 task, stack, mm, exec_id, cgroup;
	__s32 pid, tid;
	char comm[16];
	__u16 has_sp;
	__u16 is_nested; /* the vCPU ran a guest of its own */
	__u32 piece_bytes;
	/* These are of the ip, if it is in user space, and of the task's saved user ip. */
	struct ks_bpf_page ip_page, saved_ip_page;
	__u64 uevent_seqnum;	  /* 0 in user space, or if it cannot be read */
	__u64 window, window_top; /* what was copied of a user stack whose pointer is missing */
	__u64 irq_top, next_stack, entry_top, sp, regs[KS_BPF_GUEST_REGISTERS];
};

/* The task that a vCPU's exits belong to from now on. */
struct ks_bpf_exit_task {
	__s32 pid, tid; /* @pid is negative if it is unknown */
	__u64 comm[2];
};

struct ks_bpf_piece {
	__u64 gva, size;
};
