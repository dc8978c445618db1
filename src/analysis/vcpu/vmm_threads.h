/*
 * vmm_threads.h - follows the threads that work for a VM without being its vCPUs: those of its VMM,
 * and vhost's kernel threads. It is private to the vCPU tracker.
 */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

struct ks_tracked_thread {
	struct ks_tracked_task *task;
	size_t index; /* in the tracker's list */
	uint64_t since_ns;
	enum ks_part part;
	bool has_event;	   /* until then, @part is only what the recorder saw */
	bool was_runnable; /* when the recorder looked */
	bool is_guessed;   /* the CPU that it waits for is uncertain */
};

/* Returns @task's thread, which is added if the task proves to work for a VM; or NULL. */
struct ks_tracked_thread *ks_tracker_thread(struct ks_vcpu_tracker *tracker,
					    struct ks_tracked_task *task);

/* These come before the task's own record of its transitions is brought up to date. */
void ks_thread_switch_out(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task,
			  uint64_t prev_state);
void ks_thread_switch_in(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task,
			 int32_t cpu);
void ks_thread_wake(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task, int32_t cpu,
		    bool is_queued);

void ks_tracker_describe_thread(struct ks_vcpu_tracker *tracker,
				struct ks_vmm_thread_chunk described);

/* Charges the time up to @time_ns, without a transition. */
void ks_thread_settle(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		      uint64_t time_ns);

/* Marks the thread's state as unknown, because events after @known_ns are missing. */
void ks_thread_forget(struct ks_vcpu_tracker *tracker, struct ks_tracked_thread *thread,
		      uint64_t known_ns);

/* Settles the account of @task's thread, if it has one, and stops following it. */
void ks_tracker_end_vmm_thread(struct ks_vcpu_tracker *tracker, struct ks_tracked_task *task);
