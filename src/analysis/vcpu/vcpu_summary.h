/* vcpu_summary.h - the part of a budget that a result shows, in order, and summed for each VM. */
#pragma once
#include "base/alloc.h"
#include "kvm/vcpu/budget.h"
#include "machine/model/vm_names.h"
#include "result/view.h"

struct ks_vm_summary {
	const struct ks_vcpu_account **vcpus; /* one or more */
	size_t vcpu_count;
	KS_VEC(const struct ks_vcpu_account *) threads; /* the others that work for it, by tid */
	struct ks_vcpu_counts counts;
	bool knows_throttling;
};

/* A summary borrows from its budget. */
struct ks_vcpu_summary {
	const struct ks_budget *budget;
	KS_VEC(const struct ks_vcpu_account *) vcpus; /* by VM, then by id */
	KS_VEC(struct ks_vm_summary) vms;
	struct ks_map by_task; /* every account, those left out too */
	struct ks_map by_vmm;  /* one account for each VMM, left out or not */
	struct ks_vm_labels labels;
	struct ks_arena arena;
};

void ks_vcpu_summary_init(struct ks_vcpu_summary *summary, const struct ks_budget *budget,
			  const struct ks_scope *scope);
void ks_vcpu_summary_fini(struct ks_vcpu_summary *summary);

/* Returns NULL if @task is not a vCPU. */
const struct ks_vcpu_account *ks_vcpu_of_task(const struct ks_vcpu_summary *summary,
					      const struct ks_host_task *task);

/* The strings below live as long as @summary. */
struct ks_vm_names ks_vm_of_vcpu(struct ks_vcpu_summary *summary,
				 const struct ks_vcpu_account *account);
/* Names the VM whose VMM has @task as a thread, vCPU or not. The names are NULL if none has. */
struct ks_vm_names ks_vm_of_task(struct ks_vcpu_summary *summary, const struct ks_host_task *task);

/* Returns "web vCPU 1", or "web thread 511" if the vCPU's id is unknown. Another thread is "worker
 * of web". */
const char *ks_vcpu_label(struct ks_vcpu_summary *summary, const struct ks_vcpu_account *account);
/* Returns the command of a thread that is no vCPU, or ":TID". */
const char *ks_thread_name(struct ks_vcpu_summary *summary, const struct ks_vcpu_account *thread);
/* Returns a vCPU's label, a host task's command, "worker of web", or "idle CPU". */
const char *ks_culprit_label(struct ks_vcpu_summary *summary, const struct ks_host_task *task);
