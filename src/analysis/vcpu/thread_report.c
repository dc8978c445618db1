#include "analysis/vcpu/thread_report.h"

#include "analysis/vcpu/thread_roles.h"

/* Text leaves out a thread that was awake for less than this share of the span, in percent. */
#define MIN_SHOWN_AWAKE 0.1
#define MAX_SHOWN_THREADS 20

static const struct ks_bar_part bar_parts[] = {
	{ "running", 'R', KS_GREEN },	 { "sleeping", '.', KS_GREY },
	{ "blocked", 'b', KS_YELLOW },	 { "steal", 'S', KS_RED },
	{ "throttled", 'T', KS_YELLOW }, { "unknown", '?', KS_GREY },
};

static const struct {
	enum ks_part part;
	const char *key;
} parts[KS_ARRAY_LEN(bar_parts)] = {
	{ KS_THREAD_RUNNING, "running_ns" },   { KS_THREAD_SLEEPING, "sleeping_ns" },
	{ KS_PART_BLOCKED, "blocked_ns" },     { KS_PART_STEAL, "steal_ns" },
	{ KS_PART_THROTTLED, "throttled_ns" }, { KS_PART_UNKNOWN, "unknown_ns" },
};

static void put_parts(struct ks_row *row, const struct ks_vcpu_account *thread)
{
	uint64_t wall_ns = ks_wall_ns(thread->counts.part_ns), part_ns[KS_ARRAY_LEN(parts)];

	for (size_t i = 0; i < KS_ARRAY_LEN(parts); i++)
		part_ns[i] = thread->counts.part_ns[parts[i].part];
	ks_row_put(row, NULL, "Time", KS_BAR,
		   ks_bar(row->table->result, bar_parts, part_ns, KS_ARRAY_LEN(parts)));
	ks_row_put(row, "wall_ns", NULL, KS_NS, ks_number(wall_ns));
	for (size_t i = 0; i < KS_ARRAY_LEN(parts); i++) {
		bool known = thread->knows_throttling || parts[i].part != KS_PART_THROTTLED;

		ks_row_put(row, parts[i].key, NULL, KS_NS, ks_number_if(known, part_ns[i]));
		ks_row_put_share(row, bar_parts[i].title, parts[i].part, KS_THREAD_RUNNING,
				 known ? ks_percent(part_ns[i], wall_ns) : ks_unknown());
	}
}

static void add_row(struct ks_row *row, struct ks_vcpu_summary *summary,
		    const struct ks_vcpu_account *thread)
{
	const struct ks_culprit *culprit = ks_account_main_culprit(thread);
	bool knows_wakes = summary->budget->knows_wakes;

	ks_row_put_vm_of(row, summary, thread);
	ks_row_put(row, "thread", "Thread", KS_TEXT, ks_text(ks_thread_name(summary, thread)));
	ks_row_put(row, "tid", "TID", KS_ID, ks_id(thread->tid));
	ks_row_put(row, "role", NULL, KS_TEXT,
		   ks_text(ks_thread_role_name(ks_thread_role(thread))));
	put_parts(row, thread);
	ks_row_put(row, "wakeups", NULL, KS_COUNT, ks_number(thread->thread.wakeups));
	ks_row_put(row, "kicks", NULL, KS_COUNT, ks_number_if(knows_wakes, thread->thread.kicks));
	ks_row_put(row, "interrupts", NULL, KS_COUNT,
		   ks_number_if(knows_wakes, thread->thread.interrupts));
	ks_row_put(row, "quota_cgroup", NULL, KS_TEXT, ks_text(thread->quota_cgroup));
	ks_row_put(row, NULL, "Waits behind", KS_TEXT,
		   ks_text(culprit ? ks_culprit_label(summary, &culprit->task) : NULL));
	ks_row_end(row);
}

static uint64_t awake_ns(const struct ks_vcpu_account *thread)
{
	const uint64_t *part_ns = thread->counts.part_ns;

	return ks_wall_ns(part_ns) - part_ns[KS_THREAD_SLEEPING] - part_ns[KS_PART_UNKNOWN];
}

static int compare_awake(const void *left, const void *right)
{
	const struct ks_vcpu_account *a = *(const struct ks_vcpu_account *const *)left,
				     *b = *(const struct ks_vcpu_account *const *)right;

	return KS_COMPARE(awake_ns(b), awake_ns(a)) ?: KS_COMPARE(a->serial, b->serial);
}

void ks_add_thread_tables(struct ks_result *result, struct ks_vcpu_summary *summary)
{
	struct ks_row all = ks_vcpu_table(result, "threads", NULL);
	struct ks_row shown =
		ks_vcpu_table(result, NULL, "The VMMs' other threads, in % of their time");
	uint64_t span_ns = summary->budget->end_ns - summary->budget->start_ns;
	KS_VEC(const struct ks_vcpu_account *) busy = { 0 };

	KS_VEC_FOR_EACH(vm, &summary->vms) {
		KS_VEC_FOR_EACH(thread, &vm->threads) {
			add_row(&all, summary, *thread);
			if (ks_percent_of(awake_ns(*thread), span_ns) >= MIN_SHOWN_AWAKE)
				KS_VEC_PUSH(&busy, *thread);
		}
	}
	KS_VEC_SORT(&busy, compare_awake);
	for (size_t i = 0; i < KS_MIN(busy.len, MAX_SHOWN_THREADS); i++)
		add_row(&shown, summary, busy.items[i]);
	free(busy.items);
}
