/* cpu_quotas.h - the CPU quotas that threads run under, from cgroups of version 1 or 2. */
#pragma once
#include "base/vec.h"

/* A cgroup with a quota, which also covers the cgroups below it that have none. */
struct ks_cpu_quota {
	char *folder;
	uint32_t number; /* from 1 */
	uint64_t throttled_ns;
	size_t users;

	/* Among this cgroup and its ancestors, the one that throttled most of late; or NULL. */
	char *tightest;			   /* as /proc/TID/cgroup spells it */
	KS_VEC(uint64_t) own_throttled_ns; /* of each ancestor, from this cgroup up */
};

/* All zeroes is an empty set, with no cgroups. */
struct ks_cpu_quotas {
	char *mount;
	bool is_version_1;
	KS_VEC(struct ks_cpu_quota *) list; /* each stays in place while it has users */
	uint32_t last_number;
};

/* Returns false if no hierarchy with the cpu controller is mounted. */
bool ks_cpu_quotas_init(struct ks_cpu_quotas *quotas);
void ks_cpu_quotas_fini(struct ks_cpu_quotas *quotas);

/*
 * Sets *out to the innermost quota of a thread, or NULL, and takes a reference to it. Returns false
 * if the thread is gone, or its cgroup cannot be seen from here.
 */
bool ks_cpu_quota_get(struct ks_cpu_quotas *quotas, int32_t tid, struct ks_cpu_quota **out);
/* Accepts NULL. */
void ks_cpu_quota_put(struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota);

/*
 * Returns how long @quota and those above it have throttled since the last call, summed over all
 * CPUs. It also updates @tightest.
 */
uint64_t ks_cpu_quota_read(const struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota);
