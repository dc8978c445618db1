#include "analysis/vcpu/quota.h"

#include "base/alloc.h"

/* An unthrottled thread may still queue behind others, so its wait can end after the reading. */
#define CREDIT_GRACE_NS (100 * KS_NS_PER_MS)

/* cpu.stat counts a run queue once however many vCPUs wait in it, so a span is paid for once. */
struct paid_span {
	uint64_t from_ns, to_ns;
	bool out_of_credit; /* the wait went on, unpaid, after @to_ns */
};

struct ks_quota_group {
	uint64_t credit_ns, debt_ns;
	uint64_t last_reading_ns, until_ns;
	struct ks_map paid; /* by CPU */
	char *cgroup;	    /* named by the latest reading, or NULL */
};

static void free_group(struct ks_quota_group *group)
{
	KS_MAP_FOR_EACH(slot, &group->paid)
		free(slot->value);
	ks_map_fini(&group->paid);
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

void ks_quotas_credit(struct ks_quotas *quotas, struct ks_throttle_chunk throttle)
{
	struct ks_quota_group *group = ks_quota_group(quotas, throttle.group);

	if (!group)
		return;

	uint64_t repaid_ns = KS_MIN(group->debt_ns, throttle.throttled_ns);

	/* Credit that no vCPU drew was for the VMM's other threads, and must not pile up. */
	group->credit_ns = KS_MIN(group->credit_ns, group->last_reading_ns) +
			   throttle.throttled_ns - repaid_ns;
	group->debt_ns = KS_MIN(group->debt_ns - repaid_ns, throttle.throttled_ns);
	group->last_reading_ns = throttle.throttled_ns;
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

static struct paid_span *paid_on(struct ks_quota_group *group, int32_t cpu)
{
	if (!ks_map_get(&group->paid, (uint32_t)cpu))
		ks_map_put(&group->paid, (uint32_t)cpu, KS_NEW(struct paid_span));
	return ks_map_get(&group->paid, (uint32_t)cpu);
}

uint64_t ks_quota_draw(struct ks_quota_group *group, int32_t cpu, uint64_t from_ns, uint64_t to_ns,
		       bool certain)
{
	struct paid_span *paid = paid_on(group, cpu);

	if (to_ns <= paid->to_ns)
		return certain || from_ns >= paid->from_ns ? to_ns : from_ns;
	if (from_ns > group->until_ns + CREDIT_GRACE_NS)
		group->credit_ns = group->last_reading_ns = 0;

	uint64_t unpaid_from_ns = KS_MAX(from_ns, paid->to_ns), wanted_ns = to_ns - unpaid_from_ns;
	uint64_t drawn_ns = KS_MIN(wanted_ns, group->credit_ns);

	group->credit_ns -= drawn_ns;
	if (certain) {
		group->debt_ns += wanted_ns - drawn_ns;
		drawn_ns = wanted_ns;
	}
	if (drawn_ns && paid->out_of_credit)
		paid->from_ns = unpaid_from_ns;
	if (drawn_ns)
		paid->to_ns = unpaid_from_ns + drawn_ns;
	paid->out_of_credit = drawn_ns < wanted_ns;
	return unpaid_from_ns + drawn_ns;
}
