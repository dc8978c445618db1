/* cpu_quotas.h - the CPU quotas that threads run under, from cgroups of version 1 or 2. */
#pragma once
#include "base/vec.h"

/* A cgroup with a quota. The threads in it, and in cgroups below that have none, share that. */
struct ks_cpu_quota {
	char *folder;
	uint32_t number; /* from 1 */
	uint64_t throttled_ns;
	size_t users;

	/* Of this cgroup and those above it, the one whose quota throttled most lately; or NULL. */
	char *tightest;			   /* as /proc/TID/cgroup spells it */
	KS_VEC(uint64_t) own_throttled_ns; /* of each of them, from this one up */
};

/* All zeroes is an empty set, with no cgroups. */
struct ks_cpu_quotas {
	char *mount;
	bool is_version_1;
	KS_VEC(struct ks_cpu_quota *) list; /* each stays in place while it has users */
	uint32_t last_number;
};

/* False if no cgroups that control CPU time are mounted. */
bool ks_cpu_quotas_init(struct ks_cpu_quotas *quotas);
void ks_cpu_quotas_fini(struct ks_cpu_quotas *quotas);

/*
 * Finds the innermost quota above a thread, or NULL, and counts one more user of it. False if the
 * thread is gone, or its cgroup cannot be seen from here.
 */
bool ks_cpu_quota_get(struct ks_cpu_quotas *quotas, int32_t tid, struct ks_cpu_quota **out);
/* Accepts NULL. */
void ks_cpu_quota_put(struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota);

/* How long it, or a quota above it, has throttled since the last call; summed over all CPUs. It
 * also sets @tightest. */
uint64_t ks_cpu_quota_read(const struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota);
