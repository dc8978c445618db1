/* vcpu_parts.h - what a vCPU's time is divided into. BPF programs include it too. */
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

/* A page of MMIO is its address, and an I/O port is this bit with its number. */
#define KS_DEVICE_PORT (UINT64_C(1) << 63)
#define KS_DEVICE_PAGE(gpa) ((gpa) & ~UINT64_C(0xfff))

/*
 * A majority vote among the devices that exits are made for. If one device has most of them, it
 * ends up as @device. @exits counts from when it took the lead, and so is never too high.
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

/* All of these only grow, but for @busiest. */
struct ks_vcpu_counts {
	uint64_t part_ns[KS_PART_COUNT];
	uint64_t exits;
	uint64_t halts;
	uint64_t saved_wakeups;	 /* halts that polling ended before they slept */
	uint64_t useful_poll_ns; /* the polling of those */
	struct ks_device_vote busiest;
};

static inline void ks_vcpu_count_halt(struct ks_vcpu_counts *counts, bool slept, uint64_t polled_ns)
{
	counts->halts++;
	counts->saved_wakeups += !slept;
	counts->useful_poll_ns += polled_ns;
}
