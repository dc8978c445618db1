/*
 * paging_watch.h - what the host does with its VMs' memory, span by span. It reads the counters in
 * /proc and watches the memory slots, and so adds nothing to a fault or an exit.
 */
#pragma once
#include "capture/bpf/memory_maps.h"
#include "kvm/vcpu/budget.h"
#include "live/live.h"
#include "perfdata/chunks/memory_chunks.h"

/* Counts are those of the span. */
struct ks_vm_paging {
	int32_t pid;
	const char *vmm;			 /* borrowed from the list of VMs */
	struct ks_vm_memory_chunk before, sizes; /* at the start and the end; without page sizes */
	uint64_t minor_faults, major_faults;	 /* of all the VMM's threads */

	/* The rest is known only where slots are watched. */
	struct ks_bpf_advice advice;
	uint64_t logged_bytes; /* of its RAM, at the end */
	struct ks_dirty_logging {
		uint64_t begins, reads;
		uint64_t most_bytes; /* 0 if nothing was logged */
		int32_t tid; /* the thread that last began or read a log, in any span; or 0 */
	} logging;
};

struct ks_paging_reading {
	struct ks_memory_setup_chunk setup;
	struct ks_host_paging_chunk host_before, host;
	KS_VEC(struct ks_vm_paging) vms;
	/* By the serial of a vCPU's account: a struct ks_vcpu_faults_chunk with its thread's gains.
	 */
	struct ks_map vcpu_faults;
	uint64_t lost_events;
};

struct ks_paging_watch;

/* With @watches_slots it sets two kprobes, or warns that it cannot. @live must outlive it. */
struct ks_paging_watch *ks_paging_watch_new(struct ks_live *live, bool watches_slots);
void ks_paging_watch_free(struct ks_paging_watch *watch);

/* Empties the kprobes' ring. Call it every few seconds. */
void ks_paging_watch_work(struct ks_paging_watch *watch);

/*
 * Ends a span, for the VMs that the filter takes and their vCPUs in @budget. The first span has no
 * counts. The result is valid until the next call, or until the list of VMs is updated.
 */
const struct ks_paging_reading *ks_paging_watch_read(struct ks_paging_watch *watch,
						     const struct ks_budget *budget);
