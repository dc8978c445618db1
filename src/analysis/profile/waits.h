/* waits.h - sums where the tasks of guests slept, as `record --off-cpu` and `--full` sample it. */
#pragma once
#include "machine/session.h"
#include "machine/sweep.h"
#include "perfdata/chunks/wait_chunks.h"
#include "result/series.h"

/* One task's sleeps with one stack. */
struct ks_task_wait {
	struct ks_machine *vm;
	const char *comm, *cgroup; /* the second is NULL if unknown */
	int32_t pid, tid;
	enum ks_wait_kind kind;
	enum ks_stack_end end;
	uint32_t depth; /* 0 if the stack could not be read */
	uint32_t wchan; /* the index of the first frame outside the scheduler */

	const struct ks_frame *frames; /* innermost first */
	uint64_t samples, waited_ns;   /* 0 if none was in the chosen time */
	uint32_t number;	       /* its index in the list */
};

/* How the tasks of one VM were sampled. */
struct ks_waits_of_vm {
	struct ks_machine *vm;
	uint64_t sampled_ns; /* 0 if they could not be */
	uint64_t walks;
	unsigned int kinds;   /* a set of enum ks_wait_kind */
	bool is_partial;      /* some tasks were out of reach at some time */
	const char *obstacle; /* why there were no tasks, or no stacks, at the end; or NULL */
};

/* To make one, set the first three members and zero the rest. Those must outlive it. */
struct ks_waits {
	struct ks_machines *machines;
	const struct ks_filter *filter; /* its VMs, guest tasks and time count */
	struct ks_series_set *times;	/* gets a row of nanoseconds for each wait; may be NULL */

	KS_VEC(struct ks_task_wait *) list;
	KS_VEC(struct ks_waits_of_vm *) vms;
	bool was_recorded; /* for any VM, chosen or not */

	/* The rest belongs to waits.c. */
	struct ks_interner keys;
	struct ks_map by_task, by_vm;
	struct ks_wait_samples scratch;
	struct ks_arena arena;
};

void ks_waits_fini(struct ks_waits *waits);

struct ks_observer ks_waits_observer(struct ks_waits *waits);

/* Returns NULL if the recording says nothing of @vm's waits. */
const struct ks_waits_of_vm *ks_waits_of_vm(const struct ks_waits *waits,
					    const struct ks_machine *vm);

/* Names the function that waits, as /proc/PID/wchan does. NULL if it is unknown. */
const char *ks_wait_function(const struct ks_waits *waits, const struct ks_task_wait *wait);

/* Whether a kernel frame of the stack has a name that starts with @prefix, as "io_schedule". */
bool ks_wait_passes(const struct ks_waits *waits, const struct ks_task_wait *wait,
		    const char *prefix);

/* All uninterruptible sleep of one task. */
struct ks_blocked_task {
	const struct ks_task_wait
		*wait; /* the one of its waits that took longest; it tells the task */
	uint64_t blocked_ns;
	double share; /* of the time in which its VM was sampled, from 0 to 1 */
};

struct ks_blocked_tasks {
	struct ks_blocked_task *items;
	size_t len, cap;
};

static inline void ks_blocked_tasks_fini(struct ks_blocked_tasks *tasks)
{
	free(tasks->items);
}

/* Lists the tasks of @vm that were blocked, the longest first. */
struct ks_blocked_tasks ks_waits_blocked_tasks(const struct ks_waits *waits,
					       const struct ks_machine *vm);
