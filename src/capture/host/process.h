/* process.h - facts from /proc about running tasks, which may end at any moment, and ourselves. */
#pragma once
#include "base/compiler.h"

struct ks_process_stat {
	char comm[64];
	int32_t parent_pid;
	uint64_t start_time_ns; /* since the host booted, in steps of a clock tick */
	uint64_t guest_time_ns; /* for which its threads have run guest code */
	char state;		/* the letter that ps shows */
	uint32_t cpu;		/* where it runs, waits or ran last */
	bool is_zombie;
	bool only_forked; /* it has not called exec since its fork */
};

uint64_t ks_ticks_to_ns(uint64_t ticks);

/* Returns false if there is no such process. */
bool ks_process_stat(int32_t pid, struct ks_process_stat *out);

/* As ks_process_stat(), but without the cost of summing over all threads of the process. */
bool ks_thread_stat(int32_t tid, struct ks_process_stat *out);

/* The pid of the process that has this thread, or -1. */
int32_t ks_process_of_thread(int32_t tid);

/* The resident memory of a process, or with a @pid of 0 our own. Returns 0 if it is gone. */
uint64_t ks_resident_bytes(int32_t pid);

/* Returns a task's cgroup for the cpu controller, or NULL. The caller frees it. */
char *ks_process_cgroup(int32_t pid);

/* Returns where the hierarchy with @controller is mounted, or NULL. The caller frees it. */
char *ks_cgroup_mount(const char *controller, bool *is_version_1);

/* Whether pids here are the ones that the kernel itself uses, in debugfs and in tracepoints. */
bool ks_sees_host_pids(void);

/* Whether /proc is mounted, and numbers tasks as our pid namespace does. */
bool ks_proc_is_ours(void);

/* Whether root here is the host's root. */
bool ks_is_in_host_user_namespace(void);

/* Whether @capability, such as CAP_PERFMON, is in our effective set. */
bool ks_has_capability(unsigned int capability);
