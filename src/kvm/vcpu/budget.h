/*
 * budget.h - where each vCPU's time went during one span, and which tasks stole it. Both a
 * recording's events and the BPF program's totals are turned into a budget.
 */
#pragma once
#include "base/histogram.h"
#include "base/map.h"
#include "base/vec.h"
#include "kvm/arch/arch.h"
#include "kvm/vcpu/vcpu_state.h"

#define KS_COMM_BYTES 16
/* The limit for each vCPU. Any task that caused more than 1/32 of its steal is in the list. */
#define KS_MAX_CULPRITS 32

/* A host task. Thread 0 is an idle CPU. */
struct ks_host_task {
	int32_t pid, tid;	   /* @pid is -1 if unknown */
	char comm[KS_COMM_BYTES];  /* untrusted; ends with a NUL */
	uint64_t process_start_ns; /* tells apart processes that had one pid; 0 if unknown */
};

/* This task replaces every thread of the VMs that a result must not name. */
#define KS_ANOTHER_VM_NAME "another VM"
#define KS_ANOTHER_VM                                                                              \
	((const struct ks_host_task){ .pid = -2, .tid = -2, .comm = KS_ANOTHER_VM_NAME })

static inline uint64_t ks_process_key(int32_t pid, uint64_t start_ns)
{
	return ks_hash_pair(start_ns, (uint32_t)pid);
}

/* A task that ran on a CPU while a vCPU waited for that CPU. */
struct ks_culprit {
	struct ks_host_task task;
	int32_t cpu; /* -1 if there were several */
	uint64_t time_ns;
	uint64_t inherited_ns; /* the weight of the culprits that it evicted */
};

/* A thread whose interrupts ended a vCPU's halts. Thread 0 is an interrupt of the host. */
struct ks_device_waker {
	struct ks_host_task task;
	uint64_t wakes;
};

/* The account of a vCPU, or of another thread that works for a VM. */
struct ks_vcpu_account {
	char *vm; /* untrusted; a vCPU's is never NULL in a finished budget */
	int32_t vm_pid, tid;
	uint64_t vm_start_ns;  /* as a host task's process_start_ns */
	int32_t vcpu;	       /* -1 if unknown */
	uint64_t serial;       /* unique among its source's threads, even if tids are reused */
	bool left_out;	       /* not selected by the user; kept to name it as a culprit */
	bool ended;	       /* its thread is gone */
	bool knows_throttling; /* if false, throttled time counts as steal */

	/* The cgroup whose quota throttled it most, by a majority vote; NULL if unknown. */
	char *quota_cgroup;
	uint64_t quota_lead_ns;

	struct ks_vcpu_counts counts;
	struct ks_histogram wakeup_ns;	       /* from being woken to running */
	KS_VEC(struct ks_culprit) culprits;    /* steal beyond their sum has no known culprit */
	KS_VEC(struct ks_device_waker) wakers; /* at most KS_MAX_CULPRITS */

	/* Of the counts above, a thread that is no vCPU has only the parts. It has these instead.
	 */
	bool is_thread;
	char comm[KS_COMM_BYTES]; /* untrusted; ends with a NUL */
	struct ks_thread_counts thread;
};

struct ks_budget {
	const struct ks_kvm_arch *arch;
	uint64_t start_ns, end_ns;
	uint64_t lost_events;
	bool knows_wakes, knows_io; /* whether woken_by and idle_io_ns were measured */
	KS_VEC(struct ks_vcpu_account *) accounts; /* their addresses are stable */
	KS_VEC(struct ks_vcpu_account *)
	threads; /* a new vCPU may be here too, for its first moments */
	struct ks_map by_serial;
	KS_VEC(uint64_t) cpu_idle_ns; /* by CPU: how long it was seen to idle */
};

/* Leaves @budget empty, which is all zeroes. */
void ks_budget_fini(struct ks_budget *budget);

/* Returns the account of @serial, which is created if it is new. */
struct ks_vcpu_account *ks_budget_account(struct ks_budget *budget, uint64_t serial);
struct ks_vcpu_account *ks_budget_thread_account(struct ks_budget *budget, uint64_t serial);

/* Returns the latest account of the thread @tid that is no vCPU, or NULL. It searches them all. */
const struct ks_vcpu_account *ks_budget_thread(const struct ks_budget *budget, int32_t tid);

void ks_budget_add_idle(struct ks_budget *budget, size_t cpu, uint64_t idle_ns);

/* Adds the budget of a later span of the same source. */
void ks_budget_add(struct ks_budget *total, const struct ks_budget *later);

/* Resets all times and counts, for a new span that starts where this one ends. */
void ks_budget_restart(struct ks_budget *budget);

/* Frees the accounts of threads that are gone. */
void ks_budget_forget_ended(struct ks_budget *budget);

/* Copies @name. */
void ks_account_name_vm(struct ks_vcpu_account *account, const char *name);

void ks_account_blame(struct ks_vcpu_account *victim, const struct ks_host_task *task, int32_t cpu,
		      uint64_t time_ns);

/* Returns the task that caused most of @victim's steal, or NULL if none is known. */
const struct ks_culprit *ks_account_main_culprit(const struct ks_vcpu_account *victim);

void ks_account_add_wakes(struct ks_vcpu_account *vcpu, const struct ks_host_task *waker,
			  uint64_t wakes);

/* Notes that @cgroup's quota throttled @victim for @time_ns. @cgroup is NULL if unknown. */
void ks_account_blame_quota(struct ks_vcpu_account *victim, const char *cgroup, uint64_t time_ns);

void ks_vcpu_counts_add(struct ks_vcpu_counts *sum, const struct ks_vcpu_counts *more);

/* The sum of the parts. */
uint64_t ks_wall_ns(const uint64_t part_ns[KS_PART_COUNT]);

/* "guest", "kvm", ... */
const char *ks_part_name(enum ks_part part);
