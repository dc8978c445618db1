/* vcpu_state.h - a vCPU thread's state, and the parts of its time. BPF programs include it too. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum ks_part {
	KS_PART_GUEST,	   /* running guest code */
	KS_PART_KVM,	   /* on a CPU, handling an exit in the kernel */
	KS_PART_VMM,	   /* on a CPU, after an exit to user space */
	KS_PART_POLL,	   /* halted, polling for a wake-up */
	KS_PART_IDLE,	   /* halted, asleep */
	KS_PART_BLOCKED,   /* asleep for any other reason */
	KS_PART_STEAL,	   /* runnable, waiting for a CPU */
	KS_PART_THROTTLED, /* held back by its cgroup's CPU quota */
	KS_PART_UNKNOWN,   /* before the thread's first event, or across lost events */
	KS_PART_COUNT,
};

/* The state machine charges this for the share of KS_PART_BLOCKED that waits for host memory. */
#define KS_BLOCKED_ON_MEMORY (KS_PART_COUNT + 1)

/* A thread that is no vCPU has these two parts, and blocked, steal, throttled and unknown. */
#define KS_THREAD_RUNNING KS_PART_VMM
#define KS_THREAD_SLEEPING KS_PART_IDLE

/* @state is the letter of /proc/TID/stat. A runnable thread may be running instead. */
static inline enum ks_part ks_thread_part_of_state(uint8_t state)
{
	return state == 'R' ? KS_PART_STEAL : state == 'D' ? KS_PART_BLOCKED : KS_THREAD_SLEEPING;
}

struct ks_thread_counts {
	uint64_t wakeups;
	uint64_t kicks;	     /* wake-ups by KVM on one of its VM's vCPUs, as a doorbell causes */
	uint64_t interrupts; /* those that it was seen to raise in its guest */
};

/* What ended a halt in which the vCPU slept. */
enum ks_wake_source {
	KS_WOKEN_BY_UNKNOWN,
	KS_WOKEN_BY_TIMER,
	KS_WOKEN_BY_VCPU,
	KS_WOKEN_BY_DEVICE,
	KS_WOKEN_BY_PAGE_FAULT,
	KS_WOKEN_BY_SIGNAL,	  /* the VMM called the vCPU out of KVM */
	KS_WAKE_SOURCE_SLOTS = 8, /* a power of two, for BPF's verifier */
};

/* A device is identified by the address of its MMIO page, or by its I/O port with this bit set. */
#define KS_DEVICE_PORT (UINT64_C(1) << 63)
#define KS_DEVICE_PAGE(gpa) ((gpa) & ~UINT64_C(0xfff))

/*
 * A Boyer-Moore majority vote among the devices that cause exits. A device that causes most of them
 * ends up in @device. @exits counts from when it took the lead, and so is never too high.
 */
struct ks_device_vote {
	uint64_t device, exits, lead;
};

static inline void ks_device_vote_add(struct ks_device_vote *vote, uint64_t device, uint64_t exits)
{
	if (vote->device == device) {
		vote->exits += exits;
		vote->lead += exits;
	} else if (vote->lead >= exits) {
		vote->lead -= exits;
	} else {
		vote->device = device;
		vote->exits = exits;
		vote->lead = exits - vote->lead;
	}
}

/* A shorter sleep in the VMM is taken for a wait within an exit, as for a lock. */
#define KS_MIN_STOP_NS UINT64_C(50000000)

/* Every member but @busiest is a counter that only grows. */
struct ks_vcpu_counts {
	uint64_t part_ns[KS_PART_COUNT];
	uint64_t blocked_memory_ns; /* within KS_PART_BLOCKED */
	uint64_t stopped_ns;	    /* within it too: long sleeps in the VMM */
	uint64_t idle_io_ns;	    /* within KS_PART_IDLE */
	uint64_t woken_by[KS_WAKE_SOURCE_SLOTS];
	uint64_t exits;
	uint64_t halts;
	uint64_t saved_wakeups;	 /* halts that polling ended before they slept */
	uint64_t useful_poll_ns; /* the time spent polling in those halts */
	struct ks_device_vote busiest;
};

static inline void ks_vcpu_count_halt(struct ks_vcpu_counts *counts, bool slept, uint64_t polled_ns)
{
	counts->halts++;
	counts->saved_wakeups += !slept;
	counts->useful_poll_ns += polled_ns;
}

enum ks_vcpu_sched { KS_SCHED_UNKNOWN, KS_SCHED_RUNNING, KS_SCHED_WAITING, KS_SCHED_ASLEEP };
enum ks_vcpu_place { KS_PLACE_UNKNOWN, KS_PLACE_GUEST, KS_PLACE_KVM, KS_PLACE_VMM };
enum ks_vcpu_halt { KS_HALT_NONE, KS_HALT_POLLING, KS_HALT_POLLED, KS_HALT_ENDED };

/*
 * Past time that is not charged yet, because kvm_vcpu_wakeup may show that it was part of a halt.
 */
struct ks_held_span {
	uint64_t from_ns, to_ns;
	uint32_t part; /* where it is charged otherwise */
};

/* A thread in an unknown state is all zeroes, apart from @since_ns. */
struct ks_vcpu_state {
	uint64_t since_ns;
	struct ks_held_span ran, slept; /* its last run before a switch, and the sleep after it */
	uint8_t sched, place, halt;
	bool in_fault;		/* KVM is handling a second-level page fault */
	uint32_t missing_pages; /* asynchronous page faults that are outstanding */
	uint64_t missing_ns;	/* when the latest of them began */
};

/*
 * In an asynchronous page fault the guest puts the faulting task to sleep, and halts if it has no
 * other. Where the guest cannot be told, KVM halts the vCPU itself. Neither halt is idleness.
 */
static inline bool ks_vcpu_sleeps_for_memory(const struct ks_vcpu_state *state)
{
	return state->sched == KS_SCHED_ASLEEP && state->place == KS_PLACE_KVM &&
	       (state->in_fault || state->missing_pages);
}

/*
 * A signal has ended its halt and called it out to the VMM. It may be halted again by now, or the
 * VMM may keep it paused. No event tells which until the sleep is over.
 */
static inline bool ks_vcpu_was_called_out(const struct ks_vcpu_state *state)
{
	return state->halt == KS_HALT_ENDED && state->place == KS_PLACE_VMM;
}

static inline uint32_t ks_vcpu_part_now(const struct ks_vcpu_state *state)
{
	if (state->sched == KS_SCHED_WAITING)
		return KS_PART_STEAL;
	if (state->sched == KS_SCHED_UNKNOWN || state->place == KS_PLACE_UNKNOWN)
		return KS_PART_UNKNOWN;
	if (state->sched == KS_SCHED_ASLEEP)
		return state->halt && !ks_vcpu_sleeps_for_memory(state) ? KS_PART_IDLE
									: KS_PART_BLOCKED;
	if (state->place == KS_PLACE_KVM)
		return state->halt == KS_HALT_POLLING ? KS_PART_POLL : KS_PART_KVM;
	return state->place == KS_PLACE_GUEST ? KS_PART_GUEST : KS_PART_VMM;
}

/* As ks_vcpu_part_now(), but it tells KS_BLOCKED_ON_MEMORY apart. */
static inline uint32_t ks_vcpu_charge_now(const struct ks_vcpu_state *state)
{
	return ks_vcpu_sleeps_for_memory(state) ? KS_BLOCKED_ON_MEMORY : ks_vcpu_part_now(state);
}

/* Sets the state of a thread that has had no event yet. */
static inline void ks_vcpu_assume_asleep(struct ks_vcpu_state *state, bool halted)
{
	state->sched = KS_SCHED_ASLEEP;
	state->place = halted ? KS_PLACE_KVM : KS_PLACE_VMM;
	state->halt = halted ? KS_HALT_POLLED : KS_HALT_NONE;
}
