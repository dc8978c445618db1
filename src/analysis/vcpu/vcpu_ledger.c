#include "analysis/vcpu/vcpu_ledger.h"

/* No CPU takes this long to leave idle for a task that it may run. */
#define IDLE_EXIT_NS KS_NS_PER_MS

void ks_ledger_fini(struct ks_ledger *ledger)
{
	KS_VEC_FOR_EACH(cpu, &ledger->cpus)
		ks_cpu_history_fini(&cpu->history);
	free(ledger->cpus.items);
	ks_quotas_fini(&ledger->quotas);
	ks_budget_fini(&ledger->budget);
}

void ks_ledger_add_cpus(struct ks_ledger *ledger, size_t cpu)
{
	while (ledger->cpus.len <= cpu)
		ks_cpu_history_add(&KS_VEC_ADD(&ledger->cpus)->history, 0, NULL);
}

static bool is_idle(const struct ks_ledger_task *task)
{
	return task && !task->id.tid;
}

void ks_ledger_book_idle(struct ks_ledger *ledger, struct ks_ledger_cpu *cpu, uint64_t now_ns)
{
	uint64_t from_ns = KS_MAX(cpu->idle_booked_ns, ledger->from_ns);
	uint64_t to_ns = KS_MIN(now_ns, ledger->to_ns);

	if (is_idle(cpu->current) && from_ns < to_ns)
		ks_budget_add_idle(&ledger->budget, (size_t)(cpu - ledger->cpus.items),
				   to_ns - from_ns);
	cpu->idle_booked_ns = KS_MAX(cpu->idle_booked_ns, now_ns);
}

void ks_ledger_switch(struct ks_ledger *ledger, struct ks_ledger_cpu *cpu,
		      struct ks_ledger_task *task, uint64_t now_ns)
{
	ks_ledger_book_idle(ledger, cpu, now_ns);
	ks_cpu_history_add(&cpu->history, now_ns, task);
	cpu->current = task;
}

static void book_steal(struct ks_ledger *ledger, struct ks_vcpu_account *victim,
		       const struct ks_ledger_task *culprit, int32_t cpu, uint64_t from_ns,
		       uint64_t to_ns)
{
	struct ks_vcpu_span span = {
		.account = victim,
		.part = KS_PART_STEAL,
		.start_ns = KS_MAX(from_ns, ledger->from_ns),
		.end_ns = KS_MIN(to_ns, ledger->to_ns),
		.culprit = culprit ? &culprit->id : NULL,
		.culprit_account = culprit ? culprit->account : NULL,
	};

	if (span.start_ns >= span.end_ns)
		return;
	victim->counts.part_ns[KS_PART_STEAL] += span.end_ns - span.start_ns;
	if (culprit)
		ks_account_blame(victim, &culprit->id, cpu, span.end_ns - span.start_ns);
	if (ledger->sink.take && (!victim->is_thread || ledger->sink.takes_threads))
		ledger->sink.take(ledger->sink.context, &span);
}

/* Returns when throttling ended, within a part of a wait in which @other had the CPU. */
static uint64_t throttled_until(const struct ks_ledger *ledger, const struct ks_ledger_task *victim,
				const struct ks_ledger_task *other, struct ks_wait wait,
				uint64_t from_ns, uint64_t to_ns)
{
	/* Nothing but a quota takes a running task off a CPU that then idles. */
	bool certain = wait.preempted && is_idle(other);

	if (victim->group && !(other && other->group == victim->group))
		return ks_quota_draw(victim->group, !victim->account, wait.cpu, from_ns, to_ns,
				     certain);
	/* The recorder has yet to find the cgroup of a thread that has just started. */
	if (ledger->watches_quotas && !victim->quota_is_known && certain &&
	    to_ns - from_ns > IDLE_EXIT_NS)
		return to_ns;
	return from_ns;
}

void ks_ledger_book_wait(struct ks_ledger *ledger, const struct ks_ledger_task *victim,
			 struct ks_wait wait, uint64_t from_ns, uint64_t to_ns)
{
	const struct ks_cpu_history *history = &ledger->cpus.items[wait.cpu].history;
	struct ks_vcpu_account *account = victim->account ?: victim->thread_account;

	for (uint64_t number = ks_cpu_history_find(history, from_ns); from_ns < to_ns;) {
		const struct ks_timeslice *slice = ks_timeslice_at(history, number);
		bool overwritten = from_ns < slice->start_ns;
		const struct ks_ledger_task *other =
			overwritten || slice->task == victim ? NULL : slice->task;
		uint64_t end_ns =
			overwritten ? slice->start_ns : ks_timeslice_end_ns(history, number++);

		end_ns = KS_MIN(end_ns, to_ns);
		if (end_ns <= from_ns)
			continue;

		uint64_t unthrottled_ns =
			throttled_until(ledger, victim, other, wait, from_ns, end_ns);
		uint64_t throttled_ns =
			ks_ledger_book(ledger, account, KS_PART_THROTTLED, from_ns, unthrottled_ns);

		if (victim->group)
			ks_account_blame_quota(account, ks_quota_cgroup(victim->group),
					       throttled_ns);
		book_steal(ledger, account, other, wait.cpu, unthrottled_ns, end_ns);
		from_ns = end_ns;
	}
}
