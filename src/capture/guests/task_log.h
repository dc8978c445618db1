/* task_log.h - writes into a recording which task each vCPU ran, and what those tasks had mapped.
 */
#pragma once
#include "capture/guests/guest_output.h"
#include "guest/unwind/unwind.h"

/* To make one, set @out and zero the rest. */
struct ks_task_log {
	const struct ks_guest_output *out;
	struct ks_guest_spaces *spaces; /* of the present boot; NULL while its kernel is unknown */
	struct ks_map vcpus;		/* what was last written for each vCPU thread, by its tid */
};

void ks_task_log_fini(struct ks_task_log *log);

/* Forgets what was written, so that it is written again. @kernel is NULL while it is unknown. */
void ks_task_log_restart(struct ks_task_log *log, struct ks_guest_kernel *kernel);

/* Writes the task of @sample if it has changed. @snapshot is NULL where the task is unknown. */
void ks_task_log_task(struct ks_task_log *log, const struct ks_event *sample,
		      const struct ks_snapshot *snapshot);

/* Writes the mappings that the user frames of @stack need. */
void ks_task_log_frames(struct ks_task_log *log, const struct ks_snapshot *snapshot,
			const struct ks_guest_stack *stack, uint64_t time_ns);
