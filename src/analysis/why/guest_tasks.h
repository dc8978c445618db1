/* guest_tasks.h - which of its guest's tasks each vCPU ran, by the recording's samples. */
#pragma once
#include "analysis/analysis.h"

/* Tasks of one name count as one, so that a loop of short processes has a name too. */
struct ks_task_samples {
	const char *comm; /* untrusted */
	int32_t pid;	  /* -1 if there were several */
	uint64_t samples;
};

struct ks_vcpu_samples {
	uint64_t all, in_user_space;
	uint64_t with_task, of_idle_task;
	struct ks_map by_comm; /* of struct ks_task_samples, without the idle task */
};

struct ks_guest_tasks;

/* Returns NULL if no sample of the vCPU thread fell in its guest. */
const struct ks_vcpu_samples *ks_guest_tasks_of(const struct ks_guest_tasks *tasks, int32_t vm_pid,
						int32_t tid);

/* For sums that were taken elsewhere. ks_guest_tasks_analysis.free() ends the result. */
struct ks_guest_tasks *ks_guest_tasks_new(void);
/* Finds or adds the sums of a vCPU thread. */
struct ks_vcpu_samples *ks_guest_tasks_vcpu(struct ks_guest_tasks *tasks, int32_t vm_pid,
					    int32_t tid);

/* Returns the sums of all vCPU threads, by ks_key_of_pair() of their pids and tids. */
const struct ks_map *ks_guest_tasks_vcpus(const struct ks_guest_tasks *tasks);
/* Forgets all samples so far. */
void ks_guest_tasks_clear(struct ks_guest_tasks *tasks);

extern const struct ks_analysis ks_guest_tasks_analysis;
