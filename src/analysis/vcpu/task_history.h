/*
 * task_history.h - where each task of the host came from, and whether it lasted through the
 * recording. That is the evidence by which tenants.c decides if a task may be named.
 */
#pragma once
#include "kvm/vcpu/budget.h"
#include "machine/session.h"

/* What happened under one tid. If the tid was reused, the ids are those of the latest task. */
struct ks_task_life {
	int32_t pid, parent_pid;  /* the parent is 0 if unknown, and valid only in a leader */
	char comm[KS_COMM_BYTES]; /* untrusted; ends with a NUL */
	bool is_steady;		  /* it was described at the start, and has not exited since */
	bool was_replaced;	  /* by an exec, or by another task with this tid */
	bool has_vmm_thread;	  /* in a leader: one of its threads had a name that marks a VMM */
};

/* All zeroes is an empty history. */
struct ks_task_history {
	struct ks_map lives; /* by tid */
};

void ks_task_history_fini(struct ks_task_history *history);

/* Takes the host's FORK, COMM and EXIT records, and ignores all else. */
void ks_task_history_add(struct ks_task_history *history, const struct ks_header *header,
			 const struct ks_event *ev);

/* Returns NULL if no record has mentioned @tid. */
static inline const struct ks_task_life *ks_task_life(const struct ks_task_history *history,
						      int32_t tid)
{
	return ks_map_get(&history->lives, (uint32_t)tid);
}

/* Whether only a thread that works for a VM is called @comm. */
bool ks_is_vmm_thread_name(const char *comm);
