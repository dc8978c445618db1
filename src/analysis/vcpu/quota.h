/*
 * quota.h - tells throttled time from steal in a recording.
 *
 * To the scheduler's tracepoints a throttled thread only waits. The cgroup's cpu.stat says for how
 * long its run queues were throttled, but not when. So each reading is a credit, recorded ahead of
 * the waits that it covers, and the waits of the group's vCPUs draw on it.
 */
#pragma once
#include "base/map.h"
#include "perfdata/chunks/chunk.h"

struct ks_quota_group;

/* All zeroes is an empty set. */
struct ks_quotas {
	struct ks_map groups;
};

void ks_quotas_fini(struct ks_quotas *quotas);

/* Frees each group whose address is no key of @kept. */
void ks_quotas_keep_only(struct ks_quotas *quotas, const struct ks_map *kept);

/* Finds or adds a group. Returns NULL for number 0, which means no quota. */
struct ks_quota_group *ks_quota_group(struct ks_quotas *quotas, uint32_t number);

void ks_quotas_credit(struct ks_quotas *quotas, struct ks_throttle_chunk throttle);

/* Returns the cgroup that throttled @group last, or NULL. It is valid until the next credit. */
const char *ks_quota_cgroup(const struct ks_quota_group *group);

/*
 * A vCPU of @group, or with @is_thread another thread, waited on @cpu, and no other of the group
 * ran there meanwhile. Returns the end of the throttled part. If throttling is @certain, the next
 * reading repays any overdraft.
 */
uint64_t ks_quota_draw(struct ks_quota_group *group, bool is_thread, int32_t cpu, uint64_t from_ns,
		       uint64_t to_ns, bool certain);
