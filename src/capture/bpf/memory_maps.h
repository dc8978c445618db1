/* memory_maps.h - what memory.bpf.c shares with the code that reads it. */
#pragma once
#include <stdint.h>

#define KS_BPF_MAX_VMS 4096
#define KS_BPF_RAM_RANGES 32

enum ks_bpf_slot_action {
	KS_SLOT_FOUND, /* it was there when we began */
	KS_SLOT_SET,
	KS_SLOT_LOG_READ,
	KS_SLOT_RINGS_READ, /* the dirty rings, which serve all slots */
};

enum { KS_SLOT_LOGS_WRITES = 1, KS_SLOT_IS_READ_ONLY = 2 };

/* One thing that a VMM did to a memory slot. Only the first two actions give more than its id. */
struct ks_bpf_slot_event {
	uint64_t time_ns; /* in CLOCK_MONOTONIC */
	int32_t pid, tid;
	uint32_t action;
	/* These are the arguments of KVM_SET_USER_MEMORY_REGION, in its own layout. */
	struct ks_bpf_slot {
		uint32_t id, flags;
		uint64_t gpa, bytes, hva;
	} slot;
};

/* Where a VMM maps its guest's RAM, in a map by pid. Unused ranges are empty. */
struct ks_bpf_ram {
	struct {
		uint64_t hva, bytes;
	} ranges[KS_BPF_RAM_RANGES];
};

/* Running totals of what a VMM has told the host about that RAM, in a map by pid. */
struct ks_bpf_advice {
	uint64_t inflated_bytes;  /* discarded in pieces below a huge page, as by a balloon */
	uint64_t deflated_bytes;  /* announced as needed again, in such pieces */
	uint64_t discarded_bytes; /* in larger pieces, as by free page reporting */
};
