/* events_maps.h - what events.bpf.c shares with the code that sets it up and empties its rings. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define KS_BPF_COPIERS 16
/* A tracepoint's record begins with its common fields, which BPF cannot read. */
#define KS_BPF_COMMON_BYTES 8
#define KS_BPF_MAX_RECORD_BYTES 112

/* The kinds below KS_BPF_COPIERS hold a copy of the kernel's own record, or of its arguments. */
enum ks_bpf_event_kind {
	KS_BPF_SWITCH = KS_BPF_COPIERS,
	KS_BPF_WAKING,
	KS_BPF_WAKEUP,
	KS_BPF_WAKEUP_NEW,
	KS_BPF_MIGRATE,
	KS_BPF_TIMER,
	KS_BPF_TIMER_END,
	/* The kinds from here on become the chunks of the same names. */
	KS_BPF_UNWATCHED,
	KS_BPF_WATCHED,
	KS_BPF_FOLLOWED,
	KS_BPF_EVENT_KINDS,
};

/* An event in a ring. The body of its kind follows it. */
struct ks_bpf_event {
	uint64_t time_ns; /* is stored last, and is 0 until the event is whole */
	uint64_t source;  /* the pid and the tid, with the kind and the flags in their top bytes */
};

#define KS_BPF_KIND_SHIFT 56
#define KS_BPF_FLAGS_SHIFT 24
#define KS_BPF_PID_BITS 22

/* As in a tracepoint's common_flags. */
enum { KS_BPF_IN_HARDIRQ = 0x08, KS_BPF_IN_SOFTIRQ = 0x10 };

/* The members of these bodies have the names of the tracepoints' fields. */
struct ks_bpf_switch {
	uint64_t prev_comm[2], next_comm[2];
	uint64_t prev_state;
	int32_t prev_pid, prev_prio, next_pid, next_prio;
};

struct ks_bpf_queuing {
	uint64_t comm[2];
	int32_t pid, prio;
	int32_t target_cpu, orig_cpu;
};

struct ks_bpf_timer {
	uint64_t hrtimer, now, function;
};

struct ks_bpf_watched {
	uint64_t comm[2];
	int32_t tid, cpu;
};

/* What one CPU runs. While it is unwatched, its switches are left out. */
struct ks_bpf_cpu_watch {
	uint64_t runnable;    /* the threads of VMs that run or wait here */
	uint64_t is_presumed; /* one did so at the start, and the CPU has not been idle since */
	uint64_t is_unwatched;
	/* These are kept up only while it is unwatched. */
	uint64_t idle_ns, since_ns;
	struct ks_bpf_watched current;
};

/* The hrtimer that runs on a CPU. It is held back until something happens within it. */
struct ks_bpf_held_timer {
	uint64_t state;
	uint64_t time_ns, last_put_ns;
	struct ks_bpf_timer body;
};

/* Events that interrupt one another may each have found the same room in a ring. */
#define KS_BPF_RING_SLACK 1024

/*
 * One CPU's ring. Positions count bytes, and never wrap. An event that starts near the end of @data
 * runs on past it, into KS_BPF_RING_SLACK more bytes. The reader zeroes what it has taken.
 */
struct ks_bpf_event_ring {
	uint64_t head, tail;
	uint64_t has_rung; /* it has woken the reader, who clears this */
	uint64_t lost, lost_ns;
	struct ks_bpf_held_timer timer;
	struct ks_bpf_cpu_watch watch __attribute__((aligned(64)));
	uint8_t data[] __attribute__((aligned(64)));
};

struct ks_bpf_copier {
	uint32_t end;	     /* of the record's last field */
	uint32_t body_bytes; /* in the ring */
	bool is_exit;
	bool is_raw; /* it copies arguments, and @end is the end of those */
};

struct ks_bpf_event_setup {
	struct ks_bpf_copier copiers[KS_BPF_COPIERS];
	/* kvm_entry, where its fields are read from the vCPU. Otherwise this is all zeroes. */
	struct ks_bpf_entry_reader {
		uint32_t kind, body_bytes;
	} entry;
	uint64_t ring_mask, half_ring_bytes;
	int64_t preempt_count_from_rq; /* see preempt_count.h */
	bool chooses_processes;
	bool has_scheduler;
};

/* A set of pids or tids. */
struct ks_bpf_pids {
	uint64_t words[(1 << KS_BPF_PID_BITS) / 64];
};

static inline uint64_t *ks_bpf_pid_word(struct ks_bpf_pids *set, uint64_t pid)
{
	return &set->words[pid / 64 % (sizeof(set->words) / sizeof(uint64_t))];
}

static inline bool ks_bpf_pids_have(struct ks_bpf_pids *set, uint64_t pid)
{
	return *ks_bpf_pid_word(set, pid) >> pid % 64 & 1;
}

/* These two return whether the set has changed. */
static inline bool ks_bpf_pids_add(struct ks_bpf_pids *set, uint64_t pid)
{
	uint64_t bit = UINT64_C(1) << pid % 64;

	return !ks_bpf_pids_have(set, pid) &&
	       !(__sync_fetch_and_or(ks_bpf_pid_word(set, pid), bit) & bit);
}

static inline bool ks_bpf_pids_remove(struct ks_bpf_pids *set, uint64_t pid)
{
	uint64_t bit = UINT64_C(1) << pid % 64;

	return ks_bpf_pids_have(set, pid) &&
	       __sync_fetch_and_and(ks_bpf_pid_word(set, pid), ~bit) & bit;
}

/* Returns sched_switch's prev_state for a task's state bits, with those of its exit added. */
static inline uint64_t ks_bpf_reported_state(bool is_preempted, uint64_t state)
{
	enum { UNINTERRUPTIBLE = 0x2, IDLE = 0x402, RTLOCK_WAIT = 0x1000, FROZEN = 0x8000 };
	enum { REPORTED = 0x7f, REPORTED_IDLE = 0x80, REPORTED_PREEMPTED = 0x100 };

	if (is_preempted)
		return REPORTED_PREEMPTED;
	if (state & (RTLOCK_WAIT | FROZEN))
		return UNINTERRUPTIBLE;
	if ((state & IDLE) == IDLE)
		return REPORTED_IDLE;

	/* Only the highest bit is reported. */
	state &= REPORTED;
	state |= state >> 1;
	state |= state >> 2;
	state |= state >> 4;
	return state ^ state >> 1;
}
