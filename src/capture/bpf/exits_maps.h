/* exits_maps.h - what exits.bpf.c shares with the code that sets it up and reads it. */
#pragma once
#include "kvm/arch/decode.h"

#define KS_BPF_HOOKS 8
#define KS_BPF_MAX_PIDS 32
#define KS_BPF_MAX_EXIT_HALTS 8
#define KS_BPF_EXIT_HINTS 64

/* Durations: 8 buckets for each power of two from 256 ns to nine minutes, and linear ones below. */
#define KS_BPF_EXIT_UNIT_BITS 5
#define KS_BPF_EXIT_BUCKET_BITS 3
#define KS_BPF_EXIT_BUCKETS (32 << KS_BPF_EXIT_BUCKET_BITS)

/* From here on a duration is squared in coarse units, so that the sum cannot overflow. */
#define KS_BPF_LONG_EXIT_BITS 24
#define KS_BPF_COARSE_BITS 16

/* Where a program finds a value. All zeroes means that the event lacks it. */
struct ks_bpf_source {
	uint8_t argument; /* of a raw tracepoint, from 1 */
	uint8_t size;	  /* or in an event's record */
	uint16_t offset;
};

/* What a program does with its event. */
struct ks_bpf_hook {
	struct ks_bpf_source fields[2], vcpu, ip;
	uint8_t shared, steps; /* as in struct ks_kvm_rule */
	uint8_t space;	       /* if set, the hook only notes the port or address accessed */
	bool is_entry;
};

struct ks_bpf_exit_setup {
	struct ks_bpf_hook hooks[KS_BPF_HOOKS], x86_exit;
	uint64_t slow_ns; /* longer exits are listed; 0 lists none */
	uint64_t halts[KS_BPF_MAX_EXIT_HALTS];
	uint32_t halt_count;
	uint32_t slot_mask; /* the number of slots, which is a power of two, less 1 */
	uint32_t max_rows;  /* in one epoch */
	uint32_t pid_count; /* 0: all */
	int32_t pids[KS_BPF_MAX_PIDS];
	uint8_t range_bits;
	bool by_task, by_pid;
	bool has_vmx; /* a CPU without VMX is taken to have SVM */
};

/* Unless rows are split by address or access, the map's keys end before @ip. */
struct ks_bpf_exit_key {
	int32_t tid;
	uint32_t generation; /* the low bits of first_ns, since tids are reused */
	uint64_t key;
	uint64_t ip, access;
	uint64_t space;
	/* Unless rows are split by task, the keys end here. */
	uint32_t has_task;
	int32_t guest_pid;
	uint64_t comm[2];
};

struct ks_bpf_exit_owner {
	uint64_t first_ns; /* when the thread was first seen */
	int32_t pid, vcpu;
};

struct ks_bpf_exit_thread {
	uint64_t start_ns; /* of the open interval; 0 if there is none */
	bool has_key, to_vmm;
	struct ks_bpf_exit_key at;
	struct ks_bpf_exit_owner owner;
};

/* A slot is free while its tid is 0. The padding keeps threads off each other's cache lines. */
union ks_bpf_exit_slot {
	struct {
		struct ks_bpf_exit_thread thread;
		uint16_t hints[KS_BPF_EXIT_HINTS]; /* by a key's hash: its row when last used */
	};
	char padding[256];
};

struct ks_bpf_slow_exit {
	struct ks_bpf_exit_thread thread;
	uint64_t time_ns;
};

struct ks_bpf_exit_row {
	uint64_t stamp, key; /* the first holds its epoch and its thread */
	struct ks_bpf_exit_owner owner;
	uint64_t sum_ns, min_ns, max_ns;
	uint64_t squares, coarse_squares;
	uint64_t vmm_count, vmm_ns;
	uint32_t buckets[KS_BPF_EXIT_BUCKETS];
};

/* Odd and even epochs have every other row. */
static inline uint32_t ks_bpf_exit_row_index(uint32_t number, uint32_t epoch)
{
	return 2 * number + (epoch & 1);
}
