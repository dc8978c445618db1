#include "capture/target.h"

#include "base/file.h"
#include "base/text.h"

void ks_target_fini(struct ks_target *target)
{
	ks_ints_fini(&target->cpus);
	ks_ints_fini(&target->pids);
	ks_ints_fini(&target->tids);
}

/* /proc shows a thread's id as if it were a process. */
static int32_t process_of(int32_t tid)
{
	KS_AUTO_FREE char *status = ks_read_text("/proc/%d/status", tid);
	const char *line = status ? strstr(status, "\nTgid:") : NULL;

	return line ? (int32_t)strtol(line + strlen("\nTgid:"), NULL, 10) : -1;
}

int ks_target_init(struct ks_target *target, const struct ks_ints *pids, struct ks_error *err)
{
	KS_AUTO_FREE char *online = ks_read_text("/sys/devices/system/cpu/online");

	if (!online || !ks_parse_ranges(online, &target->cpus))
		return ks_fail(err, -ENOENT,
			       "cannot tell which CPUs are online; mount sysfs on /sys");
	if (!pids->len)
		KS_VEC_PUSH(&target->tids, -1);

	KS_VEC_FOR_EACH(given, pids) {
		int32_t pid = process_of(*given);

		if (ks_ints_contain(&target->pids, pid))
			continue;
		if (pid < 0 || !ks_list_numbered(&target->tids, "/proc/%d/task", pid))
			return ks_fail(err, -ESRCH,
				       "there is no process %d; give -p the pid of a "
				       "running VMM",
				       *given);
		KS_VEC_PUSH(&target->pids, pid);
	}
	return 0;
}
