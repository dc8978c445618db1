/* task_log.h - writes into a recording which task each vCPU ran, and the code of those tasks.
 */
#pragma once
#include "capture/guests/function_log.h"
#include "guest/unwind/unwind.h"

/* To make one, set @out and zero the rest. */
struct ks_task_log {
	const struct ks_guest_output *out;
	struct ks_map vcpus; /* what was last written for each vCPU thread, by its tid */

	/* These are of the present boot, and NULL or empty while its kernel is unknown. */
	struct ks_guest_kernel *kernel;
	struct ks_guest_files *files;
	struct ks_guest_spaces *spaces;
	struct ks_function_log functions;
	struct ks_map cgroups; /* their paths in this round, by gva */
	uint64_t next_retry_ns;
};

void ks_task_log_fini(struct ks_task_log *log);

/* Forgets what was written, so that it is written again. @kernel is NULL while it is unknown. */
void ks_task_log_restart(struct ks_task_log *log, struct ks_guest_kernel *kernel);

/* With @is_last, holes are looked at again however recently they were. */
void ks_task_log_begin_round(struct ks_task_log *log, uint64_t now_ns, bool is_last);

/* Returns the path of a cgroup, or "" if it is unknown. It is borrowed for the round. */
const char *ks_task_log_cgroup(struct ks_task_log *log, uint64_t cgroup_gva);

/* Writes the task of @sample if it has changed. @snapshot is NULL where the task is unknown. */
void ks_task_log_task(struct ks_task_log *log, const struct ks_event *sample,
		      const struct ks_snapshot *snapshot);

/* Writes the mappings and functions that the user frames of @stack need. */
void ks_task_log_frames(struct ks_task_log *log, const struct ks_snapshot *snapshot,
			const struct ks_guest_stack *stack, uint64_t time_ns);
