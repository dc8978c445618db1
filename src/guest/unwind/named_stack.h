/* named_stack.h - the stack of a task that is on no CPU, as the names of its functions. */
#pragma once
#include "guest/unwind/saved_stack.h"

struct ks_named_stack {
	/* Innermost first. The kernel's are those of /proc/PID/stack, and user space follows. */
	struct ks_strings names;
	size_t kernel_count;
	bool is_read;  /* false if the task has no saved stack, or it could not be copied */
	bool is_whole; /* it reaches the frame where the thread began */
};

struct ks_stack_namer;

/* @list is prepared. Both arguments must outlive the result. */
struct ks_stack_namer *ks_stack_namer_new(struct ks_guest_code *code,
					  const struct ks_task_list *list);
void ks_stack_namer_free(struct ks_stack_namer *namer);
KS_DEFINE_AUTO(ks_stack_namer)

/*
 * Brings @task up to date and names its stack, or returns false if it has ended. The names are
 * borrowed until the next call. It is quickest to ask for the threads of one process in a row.
 */
bool ks_stack_namer_read(struct ks_stack_namer *namer, struct ks_listed_task *task,
			 struct ks_named_stack *out);
