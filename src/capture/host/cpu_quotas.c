#include "capture/host/cpu_quotas.h"

#include "base/file.h"
#include "capture/host/process.h"

bool ks_cpu_quotas_init(struct ks_cpu_quotas *quotas)
{
	quotas->mount = ks_cgroup_mount("cpu", &quotas->is_version_1);
	return quotas->mount;
}

static void free_quota(struct ks_cpu_quota *quota)
{
	free(quota->folder);
	free(quota->tightest);
	free(quota->own_throttled_ns.items);
	free(quota);
}

void ks_cpu_quotas_fini(struct ks_cpu_quotas *quotas)
{
	KS_VEC_FOR_EACH(quota, &quotas->list)
		free_quota(*quota);
	free(quotas->list.items);
	free(quotas->mount);
}

/* With no quota the file says "max", or in version 1 "-1". */
static bool has_quota(const struct ks_cpu_quotas *quotas, const char *folder)
{
	KS_AUTO_FREE char *text = ks_read_text(
		"%s/%s", folder, quotas->is_version_1 ? "cpu.cfs_quota_us" : "cpu.max");

	return text && *text >= '1' && *text <= '9';
}

/* Cuts @folder back to its parent. Returns false at the root. */
static bool go_up(const struct ks_cpu_quotas *quotas, char *folder)
{
	char *slash = strrchr(folder + strlen(quotas->mount), '/');

	if (slash)
		*slash = 0;
	return slash;
}

static bool add_stat(const struct ks_cpu_quotas *quotas, const char *folder, const char *file,
		     uint64_t *sum_ns)
{
	KS_AUTO_FREE char *text = ks_read_text("%s/%s", folder, file);
	const char *key = quotas->is_version_1 ? "throttled_time " : "throttled_usec ";
	const char *line = text ? strstr(text, key) : NULL;

	if (line)
		*sum_ns += strtoull(line + strlen(key), NULL, 10) *
			   (quotas->is_version_1 ? 1 : KS_NS_PER_US);
	return line;
}

/* cpu.stat omits throttling by ancestors' quotas; cpu.stat.local (Linux 6.6) includes it. */
static uint64_t total_throttled_ns(const struct ks_cpu_quotas *quotas, const char *folder)
{
	KS_AUTO_FREE char *above = ks_strdup(folder);
	uint64_t sum_ns = 0;

	if (add_stat(quotas, folder, "cpu.stat.local", &sum_ns))
		return sum_ns;
	do {
		if (has_quota(quotas, above))
			add_stat(quotas, above, "cpu.stat", &sum_ns);
	} while (go_up(quotas, above));
	return sum_ns;
}

/*
 * An ancestor's cpu.stat also counts the throttling of its other descendants. So the innermost
 * quota is taken as the tightest whenever it explains half of @throttled_ns.
 */
static void find_tightest(const struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota,
			  uint64_t throttled_ns)
{
	KS_AUTO_FREE char *folder = ks_strdup(quota->folder);
	const char *path = folder + strlen(quotas->mount);
	uint64_t most_ns = 0;
	size_t level = 0;

	do {
		uint64_t own_ns = 0;

		if (has_quota(quotas, folder))
			add_stat(quotas, folder, "cpu.stat", &own_ns);
		if (level == quota->own_throttled_ns.len)
			KS_VEC_PUSH(&quota->own_throttled_ns, 0);

		uint64_t *known_ns = &quota->own_throttled_ns.items[level];
		uint64_t growth_ns = own_ns - KS_MIN(own_ns, *known_ns);

		*known_ns = own_ns;
		if (growth_ns <= most_ns)
			continue;
		most_ns = !level && growth_ns >= throttled_ns / 2 ? UINT64_MAX : growth_ns;
		free(quota->tightest);
		quota->tightest = ks_strdup(*path ? path : "/");
	} while (level++, go_up(quotas, folder));
}

static struct ks_cpu_quota *quota_at(struct ks_cpu_quotas *quotas, const char *folder)
{
	KS_VEC_FOR_EACH(known, &quotas->list)
		if (!strcmp((*known)->folder, folder))
			return *known;

	struct ks_cpu_quota *quota = KS_NEW(struct ks_cpu_quota);

	quota->folder = ks_strdup(folder);
	quota->number = ++quotas->last_number;
	quota->throttled_ns = total_throttled_ns(quotas, folder);
	/* Until there is a second reading, the cgroups' lifetime totals decide. */
	find_tightest(quotas, quota, quota->throttled_ns);
	KS_VEC_PUSH(&quotas->list, quota);
	return quota;
}

bool ks_cpu_quota_get(struct ks_cpu_quotas *quotas, int32_t tid, struct ks_cpu_quota **out)
{
	KS_AUTO_FREE char *cgroup = ks_process_cgroup(tid);

	/* /proc writes a cgroup outside our namespace with "..". */
	if (!cgroup || !quotas->mount || strstr(cgroup, "/../") || !strcmp(cgroup, "/.."))
		return false;

	KS_AUTO_FREE char *folder = ks_format("%s%s", quotas->mount, cgroup[1] ? cgroup : "");

	if (access(folder, X_OK))
		return false;
	*out = NULL;
	while (!has_quota(quotas, folder))
		if (!go_up(quotas, folder))
			return true;
	*out = quota_at(quotas, folder);
	(*out)->users++;
	return true;
}

void ks_cpu_quota_put(struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota)
{
	if (!quota || --quota->users)
		return;
	for (size_t i = 0; i < quotas->list.len; i++)
		if (quotas->list.items[i] == quota)
			quotas->list.items[i] = quotas->list.items[--quotas->list.len];
	free_quota(quota);
}

uint64_t ks_cpu_quota_read(const struct ks_cpu_quotas *quotas, struct ks_cpu_quota *quota)
{
	uint64_t before_ns = quota->throttled_ns;

	/* The total falls when the cgroup is removed, or loses its quota. */
	quota->throttled_ns = total_throttled_ns(quotas, quota->folder);
	if (quota->throttled_ns <= before_ns)
		return 0;
	find_tightest(quotas, quota, quota->throttled_ns - before_ns);
	return quota->throttled_ns - before_ns;
}
