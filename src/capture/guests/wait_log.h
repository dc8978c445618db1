/*
 * wait_log.h - samples where the tasks of one boot of a guest sleep, into a recording.
 *
 * It walks the task list again and again, a slice at a time. A task that is found asleep gets the
 * time since the walk last came by. Its stack is unwound only if it has run since then. Where a
 * walk takes many slices, tasks that have been blocked are looked at in each of them too.
 */
#pragma once
#include "capture/guests/kernel_log.h"
#include "capture/guests/task_log.h"
#include "guest/unwind/saved_stack.h"

/* The parts of a recorded guest that name its stacks. All are borrowed. */
struct ks_wait_tools {
	struct ks_guest_loads *loads;
	struct ks_solver *solver;
	struct ks_kernel_log *kernel_log;
	struct ks_task_log *task_log;
	struct ks_unwinder *unwinder;
};

/* One turn at a guest, within a round that it takes part in. */
struct ks_wait_slice {
	uint64_t time_ns;  /* for the records; no earlier than any of the round's samples */
	uint64_t until_ns; /* by the clock below */
	uint64_t since_ns; /* likewise: when the guest began to wait for its first turn; or 0 */
	uint64_t (*now_ns)(void);
	bool is_last; /* the walk is to end, and one more to bring all tasks up to now */
	struct ks_saved_stack *saved; /* scratch, which guests share */
};

struct ks_wait_log;

/* @kinds is a set of enum ks_wait_kind. */
struct ks_wait_log *ks_wait_log_new(struct ks_wait_tools tools, unsigned int kinds);
void ks_wait_log_free(struct ks_wait_log *log);

/* Forgets what was written, so that it is written again. */
void ks_wait_log_restart(struct ks_wait_log *log);

/* Call this before each slice. Returns why the guest's tasks cannot be sampled, or NULL. */
const char *ks_wait_log_obstacle(struct ks_wait_log *log);

/* Goes on with the walk until it or the slice ends. */
void ks_wait_log_sample(struct ks_wait_log *log, const struct ks_wait_slice *slice);

/* Writes the time of the idle tasks whose stacks have not had their turn. It reads no task. */
void ks_wait_log_flush(struct ks_wait_log *log, uint64_t time_ns);
