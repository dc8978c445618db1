#include "analysis/vcpu/quota.h"

#include "base/alloc.h"

/* An unthrottled thread may still queue behind others, so its wait can end after the reading. */
#define CREDIT_GRACE_NS (100 * KS_NS_PER_MS)

/* cpu.stat counts a run queue once however many vCPUs wait in it, so a span is paid for once. */
struct paid_span {
	uint64_t from_ns, to_ns;
	bool out_of_credit; /* the wait went on, unpaid, after @to_ns */
};

struct credit {
	uint64_t left_ns, debt_ns, last_reading_ns;
	struct ks_map paid; /* by CPU */
};

struct ks_quota_group {
	/* The vCPUs', and the other threads', whose many short waits must not use up the former. */
	struct credit credits[2];
	uint64_t until_ns;
	char *cgroup; /* named by the latest reading, or NULL */
};

static void free_group(struct ks_quota_group *group)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(group->credits); i++) {
		KS_MAP_FOR_EACH(slot, &group->credits[i].paid)
			free(slot->value);
		ks_map_fini(&group->credits[i].paid);
	}
	free(group->cgroup);
	free(group);
}

void ks_quotas_keep_only(struct ks_quotas *quotas, const struct ks_map *kept)
{
	KS_SCOPED(ks_map) before = quotas->groups;

	quotas->groups = (struct ks_map){ 0 };
	KS_MAP_FOR_EACH(slot, &before) {
		if (ks_map_get(kept, (uintptr_t)slot->value))
			ks_map_put(&quotas->groups, slot->key, slot->value);
		else
			free_group(slot->value);
	}
}

void ks_quotas_fini(struct ks_quotas *quotas)
{
	ks_quotas_keep_only(quotas, &(struct ks_map){ 0 });
}

struct ks_quota_group *ks_quota_group(struct ks_quotas *quotas, uint32_t number)
{
	if (number && !ks_map_get(&quotas->groups, number))
		ks_map_put(&quotas->groups, number, KS_NEW(struct ks_quota_group));
	return ks_map_get(&quotas->groups, number);
}

static void add_reading(struct credit *credit, uint64_t throttled_ns)
{
	uint64_t repaid_ns = KS_MIN(credit->debt_ns, throttled_ns);

	/* Credit that nobody drew was for the group's other tasks, and must not pile up. */
	credit->left_ns =
		KS_MIN(credit->left_ns, credit->last_reading_ns) + throttled_ns - repaid_ns;
	credit->debt_ns = KS_MIN(credit->debt_ns - repaid_ns, throttled_ns);
	credit->last_reading_ns = throttled_ns;
}

void ks_quotas_credit(struct ks_quotas *quotas, struct ks_throttle_chunk throttle)
{
	struct ks_quota_group *group = ks_quota_group(quotas, throttle.group);

	if (!group)
		return;
	for (size_t i = 0; i < KS_ARRAY_LEN(group->credits); i++)
		add_reading(&group->credits[i], throttle.throttled_ns);
	group->until_ns = throttle.until_ns;
	if (throttle.cgroup) {
		free(group->cgroup);
		group->cgroup = ks_strdup(throttle.cgroup);
	}
}

const char *ks_quota_cgroup(const struct ks_quota_group *group)
{
	return group->cgroup;
}

static struct paid_span *paid_on(struct credit *credit, int32_t cpu)
{
	if (!ks_map_get(&credit->paid, (uint32_t)cpu))
		ks_map_put(&credit->paid, (uint32_t)cpu, KS_NEW(struct paid_span));
	return ks_map_get(&credit->paid, (uint32_t)cpu);
}

uint64_t ks_quota_draw(struct ks_quota_group *group, bool is_thread, int32_t cpu, uint64_t from_ns,
		       uint64_t to_ns, bool certain)
{
	struct credit *credit = &group->credits[is_thread];
	struct paid_span *paid = paid_on(credit, cpu);

	if (to_ns <= paid->to_ns)
		return certain || from_ns >= paid->from_ns ? to_ns : from_ns;
	if (from_ns > group->until_ns + CREDIT_GRACE_NS)
		credit->left_ns = credit->last_reading_ns = 0;

	uint64_t unpaid_from_ns = KS_MAX(from_ns, paid->to_ns), wanted_ns = to_ns - unpaid_from_ns;
	uint64_t drawn_ns = KS_MIN(wanted_ns, credit->left_ns);

	credit->left_ns -= drawn_ns;
	if (certain) {
		credit->debt_ns += wanted_ns - drawn_ns;
		drawn_ns = wanted_ns;
	}
	if (drawn_ns && paid->out_of_credit)
		paid->from_ns = unpaid_from_ns;
	if (drawn_ns)
		paid->to_ns = unpaid_from_ns + drawn_ns;
	paid->out_of_credit = drawn_ns < wanted_ns;
	return unpaid_from_ns + drawn_ns;
}
