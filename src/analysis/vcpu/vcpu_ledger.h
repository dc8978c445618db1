/*
 * vcpu_ledger.h - charges a vCPU's spans to a budget, and each wait to what ran on that CPU
 * meanwhile. It is private to the vCPU tracker, which follows the events.
 */
#pragma once
#include "analysis/vcpu/cpu_history.h"
#include "analysis/vcpu/quota.h"
#include "analysis/vcpu/vcpu_span.h"
#include "kvm/vcpu/wakes.h"

/* Any thread of the host. */
struct ks_ledger_task {
	struct ks_host_task id;
	struct ks_vcpu_account *account;	/* NULL unless it is known to be a vCPU */
	struct ks_vcpu_account *thread_account; /* NULL unless it otherwise works for a VM */
	struct ks_quota_group *group; /* NULL if it has no quota, or if that is not known */
	bool quota_is_known;
};

struct ks_ledger_cpu {
	struct ks_cpu_history history;
	struct ks_ledger_task *current; /* NULL if unknown */
	uint64_t last_event_ns;		/* the time of its latest event */
	uint64_t idle_booked_ns;	/* idle time is charged up to here */
	bool is_unwatched;		/* its switches are left out of the recording for now */
	struct ks_wake_cpu wakes;
};

/* Where and why a vCPU waits. */
struct ks_wait {
	int32_t cpu;
	bool preempted; /* false if it was woken */
};

/* All zeroes is an empty ledger. */
struct ks_ledger {
	struct ks_budget budget;
	uint64_t from_ns, to_ns; /* only the time between these is booked */
	bool watches_quotas;
	struct ks_quotas quotas;
	struct ks_vcpu_sink sink;
	KS_VEC(struct ks_ledger_cpu) cpus;
};

void ks_ledger_fini(struct ks_ledger *ledger);

/* Adds any missing CPUs up to @cpu, which may move the existing ones. */
void ks_ledger_add_cpus(struct ks_ledger *ledger, size_t cpu);

/* From now on @task, which may be NULL, runs on @cpu. */
void ks_ledger_switch(struct ks_ledger *ledger, struct ks_ledger_cpu *cpu,
		      struct ks_ledger_task *task, uint64_t now_ns);

/* Charges the time that @cpu has been idle up to now. */
void ks_ledger_book_idle(struct ks_ledger *ledger, struct ks_ledger_cpu *cpu, uint64_t now_ns);

void ks_ledger_book_wait(struct ks_ledger *ledger, const struct ks_ledger_task *victim,
			 struct ks_wait wait, uint64_t from_ns, uint64_t to_ns);

/*
 * Charges KS_BLOCKED_ON_MEMORY, or any part but steal. Returns how much of the span lay within the
 * window.
 */
static inline uint64_t ks_ledger_book(const struct ks_ledger *ledger,
				      struct ks_vcpu_account *account, uint32_t part,
				      uint64_t from_ns, uint64_t to_ns)
{
	from_ns = KS_MAX(from_ns, ledger->from_ns);
	to_ns = KS_MIN(to_ns, ledger->to_ns);
	if (from_ns >= to_ns)
		return 0;

	bool for_memory = part == KS_BLOCKED_ON_MEMORY;

	if (for_memory) {
		account->counts.blocked_memory_ns += to_ns - from_ns;
		part = KS_PART_BLOCKED;
	}
	account->counts.part_ns[part] += to_ns - from_ns;
	if (ledger->sink.take && (!account->is_thread || ledger->sink.takes_threads))
		ledger->sink.take(ledger->sink.context,
				  &(struct ks_vcpu_span){ account, part, from_ns, to_ns,
							  .waits_for_memory = for_memory });
	return to_ns - from_ns;
}
