/* vcpu_maps.h - what vcpu.bpf.c shares with the code that reads it. */
#pragma once
#include "kvm/vcpu/wakes.h"

#define KS_BPF_MAX_VCPUS 8192
#define KS_BPF_MAX_THREADS 16384
#define KS_BPF_MAX_VMS 4096
#define KS_BPF_MAX_STEALS 65536
#define KS_BPF_MAX_HALTS 8
/* A wait behind more switches than this has culprits only for the last of them. */
#define KS_BPF_SLICES 64

/* Wake-up latencies: 8 buckets for each power of two, in units of 256 ns. */
#define KS_BPF_LATENCY_UNIT_BITS 8
#define KS_BPF_LATENCY_BITS 3
#define KS_BPF_LATENCY_BUCKETS (32 << KS_BPF_LATENCY_BITS)

/*
 * A wait is blamed once it is over, since only then is its throttling known. But a starved vCPU
 * must not go without culprits: the reader blames a long wait as far as each reading.
 */
static inline bool ks_bpf_wait_is_long(uint64_t since_ns, uint64_t read_ns)
{
	return since_ns + 250000000 < read_ns;
}

/*
 * A span lasted @span_ns by some clock, and @wall_ns by the wall's. This gives the wall time of a
 * part of it that lasted @part_ns by that clock.
 */
static inline uint64_t ks_bpf_wall_time_ns(uint64_t part_ns, uint64_t span_ns, uint64_t wall_ns)
{
	if (part_ns >= span_ns)
		return wall_ns;
	/* BPF has no wider product. A share of 16 bits leaves room for a span of three days. */
	return span_ns == wall_ns ? part_ns : (part_ns << 16) / span_ns * wall_ns >> 16;
}

/*
 * A tid is marked before it is put into a map of threads, so that other tasks' events need no
 * look-up there. Many tids share a mark, and none is ever cleared.
 */
struct ks_bpf_tid_marks {
	bool list[1 << 16];
};

static inline bool *ks_bpf_tid_mark(struct ks_bpf_tid_marks *marks, int32_t tid)
{
	return &marks->list[(uint16_t)tid];
}

/* Where a 32-bit number lies in a tracepoint's record. */
struct ks_bpf_number {
	uint32_t offset;
	bool is_there;
};

struct ks_bpf_vcpu_setup {
	struct ks_bpf_number vcpu_id; /* of an exit */
	struct ks_bpf_number reason[2];
	uint32_t halts[KS_BPF_MAX_HALTS][2]; /* the reasons that are halts */
	uint32_t halt_count;
	int64_t preempt_count_from_rq; /* see preempt_count.h */
};

struct ks_bpf_task {
	int32_t pid, tid;
	char comm[16];
};

/* A thread's current wait on a run queue. */
struct ks_bpf_wait {
	bool starts_throttled;
	uint32_t cpu;
	uint64_t queue, queue_throttled_ns; /* the cfs_rq, and its throttled time at the start */
	uint64_t queue_clock_ns;	    /* the clock that the total is kept in, at the start */
};

/* One vCPU thread's running totals, in a map by tid. */
struct ks_bpf_vcpu {
	struct ks_vcpu_state state; /* first, for ks_vcpu_charge() */
	struct ks_vcpu_counts counts;
	uint64_t first_ns;
	int32_t pid, tid, vcpu;
	bool ended, exit_has_device;

	struct ks_bpf_wait wait;
	uint64_t woken_ns;
	struct ks_wakes wakes;
	struct ks_bpf_task waker; /* the latest device thread that woke it */

	uint32_t latencies[KS_BPF_LATENCY_BUCKETS];
};

/* The running totals of a thread that works for the VM of @pid, and is no vCPU. */
struct ks_bpf_thread {
	uint64_t first_ns, since_ns;
	uint64_t part_ns[KS_PART_COUNT];
	struct ks_thread_counts counts;
	struct ks_bpf_wait wait;
	int32_t pid, tid;
	uint32_t part; /* since @since_ns */
	bool has_event, ended;
	char comm[16];
};

/* The tasks that one CPU ran last, as a ring. Each slice lasts until the next one starts. */
struct ks_bpf_cpu {
	struct ks_wake_cpu wakes;
	uint64_t idle_ns;
	uint64_t count;
	struct ks_bpf_slice {
		uint64_t start_ns;
		struct ks_bpf_task task;
	} slices[KS_BPF_SLICES];
};

/* The time that one task ran while one vCPU or other thread waited for its CPU. */
struct ks_bpf_steal_key {
	int32_t victim_tid, culprit_tid;
};

struct ks_bpf_steal {
	uint64_t time_ns;
	struct ks_bpf_task culprit;
	int32_t cpu; /* -1 if there were several */
};

/* How often one device thread ended one vCPU's halts. */
struct ks_bpf_waker_key {
	int32_t vcpu_tid, waker_tid;
};

struct ks_bpf_waker {
	uint64_t wakes;
	struct ks_bpf_task task;
};
