/* thread_totals.h - enters the VMMs' other threads in the vCPU program's map, and reads them. */
#pragma once
#include "capture/totals/vcpu_delta.h"
#include "capture/vms/vm_threads.h"

/* Set the descriptors of the two maps and the marks, and leave the rest zeroes. */
struct ks_thread_totals {
	int threads_fd, cpus_fd;
	struct ks_bpf_tid_marks *marks;
	struct ks_vm_threads listed;
	struct ks_map by_tid;
	uint64_t serials;
};

void ks_thread_totals_fini(struct ks_thread_totals *totals);

/* Enters the threads that @vms have gained. Their time counts from @start_ns. */
void ks_thread_totals_update(struct ks_thread_totals *totals, const struct ks_vms *vms,
			     uint64_t start_ns);

/*
 * Gives @budget an account with what @thread, a copy of a map's entry, has gained. If the thread
 * has had no event, the copy gets the state that it must be in.
 */
struct ks_vcpu_account *ks_thread_totals_take(struct ks_thread_totals *totals,
					      const struct ks_vms *vms,
					      struct ks_bpf_thread *thread,
					      struct ks_budget *budget);

/* Returns the account that ks_thread_totals_take() gave @budget for @tid, or NULL. */
struct ks_vcpu_account *ks_thread_totals_find(const struct ks_thread_totals *totals,
					      const struct ks_budget *budget, int32_t tid);

void ks_thread_totals_remove(struct ks_thread_totals *totals, int32_t tid);
