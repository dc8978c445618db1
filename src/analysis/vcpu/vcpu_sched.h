/* vcpu_sched.h - follows which of a vCPU tracker's threads run, wait and sleep. */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

/* From @time_ns on, CPU @number runs @task, or with NULL something unknown. */
void ks_tracker_switch_cpu(struct ks_vcpu_tracker *tracker, int32_t number,
			   struct ks_tracked_task *task, uint64_t time_ns);
void ks_tracker_on_switch(struct ks_vcpu_tracker *tracker, const struct ks_field *fields,
			  const struct ks_event *ev);
/* Handles a wake-up or a migration. */
void ks_tracker_on_queue_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			       struct ks_span raw);
/* Handles the beginning or the end of an hrtimer's function. */
void ks_tracker_on_timer(struct ks_vcpu_tracker *tracker, bool begins, const struct ks_event *ev);
/* Handles events lost on CPU @number since its last one. A @number of -1 means every CPU. */
void ks_tracker_on_gap(struct ks_vcpu_tracker *tracker, int32_t number);
/* Returns the vCPU that fired KVM's @ev, and notes that it runs. NULL if it has ended. */
struct ks_tracked_vcpu *ks_tracker_running_vcpu(struct ks_vcpu_tracker *tracker,
						const struct ks_event *ev);
