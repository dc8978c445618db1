/*
 * saved_stack.h - the stack of a task that is on no CPU. A context switch has saved its stack
 * pointer in memory, so this needs neither BPF nor the registers of a vCPU.
 */
#pragma once
#include "guest/kernel/task_list.h"
#include "guest/unwind/unwind.h"

/* A snapshot together with the bytes of its pieces. It is large, and can be used again. */
struct ks_saved_stack {
	struct ks_snapshot snapshot;
	size_t used_bytes;
	uint8_t bytes[160 << 10];
};

/* Returns why no task of this prepared list has a stack that can be read, or NULL. */
const char *ks_saved_stacks_obstacle(const struct ks_task_list *list);

/*
 * Copies the stacks of @task, for ks_unwind_kernel() and ks_unwind_user(). Returns false if it has
 * none, is on a CPU, or has run since it was read. @task is then up to date for another try.
 */
bool ks_saved_stack_copy(struct ks_saved_stack *saved, const struct ks_task_list *list,
			 struct ks_listed_task *task);

/* The kernel's functions that switch tasks or wait for locks. /proc/PID/stack leaves them out. */
struct ks_scheduler_text {
	uint64_t start, end, locks_start, locks_end;
};

struct ks_scheduler_text ks_scheduler_text_find(struct ks_guest_kernel *kernel);

static inline bool ks_scheduler_text_holds(const struct ks_scheduler_text *text, uint64_t gva)
{
	return (gva >= text->start && gva < text->end) ||
	       (gva >= text->locks_start && gva < text->locks_end);
}
