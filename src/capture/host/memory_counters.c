#include "capture/host/memory_counters.h"

#include "base/file.h"
#include "capture/host/process.h"

#define KIB 1024
/* Counted from the state, which is the first field after the command's name. */
#define MINOR_FAULTS_FIELD 7
#define MAJOR_FAULTS_FIELD 9

/* Sums the numbers behind those of @labels that @text has. Each label starts with a newline. */
static uint64_t sum_of(const char *text, const char *const *labels)
{
	uint64_t sum = 0;

	for (; text && *labels; labels++) {
		const char *line = strstr(text, *labels);

		sum += line ? strtoull(line + strlen(*labels), NULL, 10) : 0;
	}
	return sum;
}

#define SUM_OF(text, ...) sum_of(text, (const char *const[]){ __VA_ARGS__, NULL })

struct ks_host_paging_chunk ks_host_paging(void)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/vmstat");

	/* Before Linux 5.19, a page from zswap counts only as a refault. */
	return (struct ks_host_paging_chunk){
		.swap_ins = SUM_OF(text, "\npswpin ", "\nzswpin ", "\nswpin_zero ",
				   "\nworkingset_refault_anon "),
		.numa_faults = SUM_OF(text, "\nnuma_hint_faults "),
	};
}

bool ks_read_fault_counts(struct ks_vcpu_faults_chunk *out)
{
	KS_AUTO_FREE char *text =
		out->tid ? ks_read_text("/proc/%d/task/%d/stat", out->pid, out->tid)
			 : ks_read_text("/proc/%d/stat", out->pid);
	const char *at = text ? strrchr(text, ')') : NULL;

	for (int field = 0; at && (at = strchr(at + 1, ' ')); field++) {
		if (field == MINOR_FAULTS_FIELD)
			out->minor = strtoull(at, NULL, 10);
		if (field == MAJOR_FAULTS_FIELD) {
			out->major = strtoull(at, NULL, 10);
			return true;
		}
	}
	return false;
}

bool ks_read_memory_sizes(struct ks_vm_memory_chunk *out)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/status", out->pid);

	if (!text || !strstr(text, "\nRssAnon:"))
		return false;
	out->anonymous_bytes = KIB * SUM_OF(text, "\nRssAnon:", "\nHugetlbPages:");
	out->shared_bytes = KIB * SUM_OF(text, "\nRssShmem:");
	out->file_bytes = KIB * SUM_OF(text, "\nRssFile:");
	out->swapped_bytes = KIB * SUM_OF(text, "\nVmSwap:");
	return true;
}

/* Returns 0 if the file is missing, or says "max". */
static uint64_t read_bytes(const char *mount, const char *cgroup, const char *file)
{
	KS_AUTO_FREE char *text = ks_read_text("%s%s/memory.%s", mount, cgroup, file);

	return text ? strtoull(text, NULL, 10) : 0;
}

static bool is_full(const char *mount, const char *cgroup, bool is_version_1,
		    uint64_t swapped_bytes)
{
	static const char *const limits[] = { "high", "max", "limit_in_bytes" };
	uint64_t used_bytes =
		read_bytes(mount, cgroup, is_version_1 ? "usage_in_bytes" : "current");

	for (size_t i = 0; i < KS_ARRAY_LEN(limits); i++) {
		uint64_t limit_bytes = read_bytes(mount, cgroup, limits[i]);

		if (limit_bytes &&
		    used_bytes + KS_MAX(swapped_bytes, limit_bytes / 10) > limit_bytes)
			return true;
	}
	return false;
}

char *ks_find_full_cgroup(int32_t pid, uint64_t swapped_bytes)
{
	bool is_version_1 = false;
	KS_AUTO_FREE char *mount = ks_cgroup_mount("memory", &is_version_1);
	KS_AUTO_FREE char *text = mount ? ks_read_text("/proc/%d/cgroup", pid) : NULL;
	const char *label = is_version_1 ? ":memory:" : "0::";
	char *cgroup = text ? strstr(text, label) : NULL, *slash;

	if (!cgroup)
		return NULL;
	cgroup += strlen(label);
	for (*strchrnul(cgroup, '\n') = 0; (slash = strrchr(cgroup, '/')); *slash = 0)
		if (is_full(mount, cgroup, is_version_1, swapped_bytes))
			return ks_strdup(cgroup);
	return NULL;
}

bool ks_read_kvm_page_sizes(const char *folder, struct ks_vm_memory_chunk *out)
{
	KS_AUTO_FREE char *small = ks_read_text("%s/pages_4k", folder);
	KS_AUTO_FREE char *huge = small ? ks_read_text("%s/pages_2m", folder) : NULL;
	KS_AUTO_FREE char *gigantic = huge ? ks_read_text("%s/pages_1g", folder) : NULL;

	if (!gigantic)
		return false;
	out->small_bytes = strtoull(small, NULL, 10) << 12;
	out->huge_bytes = (strtoull(huge, NULL, 10) << 21) + (strtoull(gigantic, NULL, 10) << 30);
	return true;
}

bool ks_read_host_page_sizes(struct ks_vm_memory_chunk *out)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/smaps_rollup", out->pid);
	uint64_t all_bytes = out->anonymous_bytes + out->shared_bytes + out->file_bytes;

	if (!text)
		return false;
	out->huge_bytes =
		KIB * SUM_OF(text, "\nAnonHugePages:", "\nShmemPmdMapped:", "\nFilePmdMapped:",
			     "\nShared_Hugetlb:", "\nPrivate_Hugetlb:");
	out->small_bytes = all_bytes - KS_MIN(all_bytes, out->huge_bytes);
	return true;
}
