/* memory_chunks.h - the chunks about VMs' memory: faults, sizes, balloons and dirty logging. */
#pragma once
#include "perfdata/chunks/chunk.h"

/* The value of a counter that the host or the guest lacks. */
#define KS_NO_COUNTER UINT64_MAX

/* It opens a recording that has the other chunks of this file. */
struct ks_memory_setup_chunk {
	uint32_t page_bytes;
	bool watches_slots;   /* dirty logging and discards are recorded */
	bool knows_old_slots; /* also for the slots that were set before the recording */
	const char *obstacle; /* why the slots are not watched, or "" */
};
KS_DEFINE_CHUNK(ks_memory_setup_chunk, KS_CHUNK_MEMORY_SETUP)

/* Running totals of the whole host. */
struct ks_host_paging_chunk {
	uint64_t swap_ins; /* only its growth means something: some pages count twice */
	uint64_t numa_faults;
};
KS_DEFINE_CHUNK(ks_host_paging_chunk, KS_CHUNK_HOST_PAGING)

/* Running totals of the host's page faults in one vCPU thread. */
struct ks_vcpu_faults_chunk {
	int32_t pid, tid;
	uint64_t minor, major;
};
KS_DEFINE_CHUNK(ks_vcpu_faults_chunk, KS_CHUNK_VCPU_FAULTS)

/* Running totals of the guest's RAM that a VMM has passed to madvise(2). */
struct ks_vm_advice_chunk {
	int32_t pid;
	uint64_t inflated_bytes, deflated_bytes; /* in small pieces, as for a balloon */
	uint64_t discarded_bytes;		 /* in pieces of 2 MiB or more */
};
KS_DEFINE_CHUNK(ks_vm_advice_chunk, KS_CHUNK_VM_ADVICE)

/* The size of a VMM. It ends one reading of that VM, which the three chunks above may begin. */
struct ks_vm_memory_chunk {
	int32_t pid;
	uint64_t anonymous_bytes, shared_bytes, file_bytes; /* resident */
	uint64_t swapped_bytes;				    /* without shared memory */
	uint64_t huge_bytes, small_bytes; /* by the size of their pages; or KS_NO_COUNTER */
	const char *full_cgroup; /* one that holds the VMM and is at its memory limit; or "" */
};
KS_DEFINE_CHUNK(ks_vm_memory_chunk, KS_CHUNK_VM_MEMORY)

enum ks_dirty_log_action {
	KS_DIRTY_LOG_BEGINS = 1,
	KS_DIRTY_LOG_ENDS,
	KS_DIRTY_LOG_READ,
	KS_DIRTY_RINGS_READ,
	KS_DIRTY_LOG_IS_ON, /* since before the recording */
};

/* What thread @tid of a VMM did about the log of the writes to its guest's RAM. */
struct ks_dirty_log_chunk {
	int32_t pid, tid;
	uint8_t action; /* an enum ks_dirty_log_action */
	uint64_t logged_bytes;
};
KS_DEFINE_CHUNK(ks_dirty_log_chunk, KS_CHUNK_DIRTY_LOG)

/* What a guest's own counters gained in the @span_ns before the chunk's time, or KS_NO_COUNTER. */
struct ks_guest_pressure_chunk {
	int32_t pid;
	uint64_t span_ns;
	uint64_t stalled_ns; /* some task waited for memory, on the CPU where that was longest */
	uint64_t scanned_pages, swap_ins, oom_kills;
	uint64_t inflated_bytes, deflated_bytes;
	uint64_t refaults; /* pages of files that were evicted, and then read again */
};
KS_DEFINE_CHUNK(ks_guest_pressure_chunk, KS_CHUNK_GUEST_PRESSURE)
