#include "capture/host/process.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

/* The kernel has used these inode numbers since Linux 3.8. */
#define HOST_PID_NAMESPACE_INODE 0xeffffffc
#define HOST_USER_NAMESPACE_INODE 0xeffffffd
#define PF_FORKNOEXEC 0x40

/* Fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
	STAT_STATE = 3,
	STAT_PPID = 4,
	STAT_FLAGS = 9,
	STAT_THREADS = 20,
	STAT_START_TIME = 22,
	STAT_CPU = 39,
	STAT_GUEST_TIME = 43,
};

uint64_t ks_ticks_to_ns(uint64_t ticks)
{
	return ticks * (KS_NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

static bool parse_stat(char *text, struct ks_process_stat *out)
{
	/* The name may itself hold brackets and spaces. */
	char *open = text ? strchr(text, '(') : NULL, *rest = open ? strrchr(open, ')') : NULL;
	const char *fields[STAT_GUEST_TIME + 1];

	if (!rest || rest[1] != ' ')
		return false;
	snprintf(out->comm, sizeof(out->comm), "%.*s", (int)(rest - open - 1), open + 1);
	rest += 2;
	for (size_t i = STAT_STATE; i < KS_ARRAY_LEN(fields); i++)
		if (!(fields[i] = strsep(&rest, " ")))
			return false;
	out->parent_pid = (int32_t)strtol(fields[STAT_PPID], NULL, 10);
	out->start_time_ns = ks_ticks_to_ns(strtoull(fields[STAT_START_TIME], NULL, 10));
	out->guest_time_ns = ks_ticks_to_ns(strtoull(fields[STAT_GUEST_TIME], NULL, 10));
	out->state = *fields[STAT_STATE];
	out->cpu = (uint32_t)strtoul(fields[STAT_CPU], NULL, 10);
	out->is_zombie = *fields[STAT_STATE] == 'Z' && strtol(fields[STAT_THREADS], NULL, 10) <= 1;
	out->only_forked = strtoull(fields[STAT_FLAGS], NULL, 10) & PF_FORKNOEXEC;
	return true;
}

bool ks_process_stat(int32_t pid, struct ks_process_stat *out)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/stat", pid);

	return parse_stat(text, out);
}

bool ks_thread_stat(int32_t tid, struct ks_process_stat *out)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/task/%d/stat", tid, tid);

	return parse_stat(text, out);
}

/* /proc/TID exists for every thread, although only processes are listed. */
int32_t ks_process_of_thread(int32_t tid)
{
	KS_AUTO_FREE char *status = ks_read_text("/proc/%d/status", tid);
	const char *line = status ? strstr(status, "\nTgid:") : NULL;

	return line ? (int32_t)strtol(line + strlen("\nTgid:"), NULL, 10) : -1;
}

uint64_t ks_resident_bytes(int32_t pid)
{
	KS_AUTO_FREE char *pages =
		pid ? ks_read_text("/proc/%d/statm", pid) : ks_read_text("/proc/self/statm");
	const char *resident = pages ? strchr(pages, ' ') : NULL;

	return resident ? strtoull(resident, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

static bool lists_cpu(char *controllers)
{
	for (const char *name; (name = strsep(&controllers, ","));)
		if (!strcmp(name, "cpu"))
			return true;
	return false;
}

/* Lines are "ID:CONTROLLERS:PATH". The cpu controller is on version 2 unless version 1 has it. */
char *ks_process_cgroup(int32_t pid)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/cgroup", pid);
	const char *unified = NULL;

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");

		char *controllers = strsep(&line, ":");

		if (line && !*controllers)
			unified = line;
		else if (line && lists_cpu(controllers))
			return ks_strdup(line);
	}
	return unified ? ks_strdup(unified) : NULL;
}

char *ks_cgroup_mount(const char *controller, bool *is_version_1)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char *found = NULL, line[2 * PATH_MAX];
	struct mntent entry;

	/* Where both versions are mounted, a controller that version 1 lists is bound to it. */
	*is_version_1 = false;
	while (mounts && !*is_version_1 && getmntent_r(mounts, &entry, line, sizeof(line))) {
		*is_version_1 = !strcmp(entry.mnt_type, "cgroup") && hasmntopt(&entry, controller);
		if (*is_version_1 || (!found && !strcmp(entry.mnt_type, "cgroup2"))) {
			free(found);
			found = ks_strdup(entry.mnt_dir);
		}
	}
	if (mounts)
		endmntent(mounts);
	return found;
}

static bool is_in_namespace(const char *path, ino_t inode)
{
	struct stat info;

	/* A kernel without such namespaces has only the host's. */
	return stat(path, &info) || info.st_ino == inode;
}

bool ks_sees_host_pids(void)
{
	return is_in_namespace("/proc/self/ns/pid", HOST_PID_NAMESPACE_INODE);
}

bool ks_proc_is_ours(void)
{
	char self[16] = "";
	int32_t pid;

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 && ks_parse_s32(self, &pid) &&
	       pid == getpid();
}

bool ks_is_in_host_user_namespace(void)
{
	return is_in_namespace("/proc/self/ns/user", HOST_USER_NAMESPACE_INODE);
}

bool ks_has_capability(unsigned int capability)
{
	KS_AUTO_FREE char *status = ks_read_text("/proc/self/status");
	const char *line = status ? strstr(status, "\nCapEff:") : NULL;

	return line && strtoull(line + strlen("\nCapEff:"), NULL, 16) >> capability & 1;
}
