/*
 * task_list.h - all tasks of a guest, as its /proc lists them.
 *
 * The guest runs on and no lock is taken, so each step checks that the two tasks are still
 * neighbours. A task that exists during the whole walk is given exactly once. One that begins or
 * ends meanwhile may be given or not.
 */
#pragma once
#include "base/map.h"
#include "guest/kernel/tasks.h"

/* Offsets in bytes, KS_BTF_ABSENT where unknown. */
struct ks_task_layout {
	uint32_t processes, thread_node, thread_group; /* each is a list_head */
	uint32_t tid, pid, comm, stack, mm, exec_id, cgroups;
	uint32_t state, exit_state, flags, on_cpu, switches, run_ns, kthread;
	uint32_t saved_sp;
	uint32_t kthread_name, kthread_data, worker_pool, worker_work, worker_desc;
};

/* To make one, set @kernel and zero the rest. */
struct ks_task_list {
	struct ks_guest_kernel *kernel;

	/* ks_task_list_prepare() sets the rest. */
	struct ks_task_layout at;
	uint32_t read_bytes; /* of each task_struct */
	uint64_t kernel_serial;
	bool is_prepared;
	bool workers_have_long_names;
};

/* Call this before each walk. Returns why the tasks cannot be listed, or NULL. */
const char *ks_task_list_prepare(struct ks_task_list *list);

/* A task as it was at one moment. What the kernel's layout does not tell is 0. */
struct ks_listed_task {
	struct ks_guest_task task; /* with no cgroup; see ks_task_cgroup() */
	char state;		   /* the letter of ps(1) */
	bool is_blocked;	   /* in uninterruptible sleep, and neither idle nor frozen */
	bool is_on_cpu;
	bool is_kernel_thread, is_worker;
	uint64_t switches; /* how often it has left a CPU */
	uint64_t run_ns;   /* its CPU time */
	uint64_t kthread_gva, css_set_gva;
};

/* Reads a task again. Returns false, and leaves it as it is, if it has ended. */
bool ks_task_reread(const struct ks_task_list *list, struct ks_listed_task *task);

/* Whether two readings of a task show that it stayed off the CPUs in between. */
bool ks_task_has_not_run(const struct ks_listed_task *before, const struct ks_listed_task *after);

#define KS_TASK_NAME_BYTES 64

/* Gives the name as in /proc/PID/comm, which for a kernel thread can be longer than its comm. */
void ks_task_name(const struct ks_task_list *list, const struct ks_listed_task *task,
		  char name[KS_TASK_NAME_BYTES]);

/* Returns the gva of the task's cgroup in the unified hierarchy, or 0. */
uint64_t ks_task_cgroup(const struct ks_task_list *list, const struct ks_listed_task *task);

/* A place in one of the kernel's rings of tasks. It belongs to task_list.c. */
struct ks_task_ring {
	uint64_t head, next; /* @next is 0 if it has to be read again */
	uint32_t link;	     /* the offset of the list_head in a task */
	int32_t pid;	     /* that all of its tasks have; 0 in the ring of processes */
	bool is_backward;
	KS_VEC(struct ks_task_mark {
		uint64_t gva;
		int32_t tid;
	})
	trail;
};

/* To begin a walk, set @list and zero the rest. */
struct ks_task_walk {
	const struct ks_task_list *list;
	/* Some tasks were out of reach, because they are not resident or the list is damaged. */
	bool is_partial;

	/* The rest belongs to task_list.c. */
	struct ks_task_ring processes, threads;
	struct ks_task_mark leader;
	struct ks_map seen; /* by tid */
	uint32_t repeats;
	bool has_ended;
};

/* Leaves a walk that is at its beginning again. */
void ks_task_walk_fini(struct ks_task_walk *walk);

/* Gives each process followed by its other threads, but no idle task. Returns false at the end. */
bool ks_task_walk_next(struct ks_task_walk *walk, struct ks_listed_task *out);

/* A walk may be put aside for any time. Call this before it goes on. */
static inline void ks_task_walk_resume(struct ks_task_walk *walk)
{
	walk->processes.next = walk->threads.next = 0;
}
