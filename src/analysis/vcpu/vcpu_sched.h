/* vcpu_sched.h - follows which of a vCPU tracker's threads run, wait and sleep. */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

void ks_tracker_on_switch(struct ks_vcpu_tracker *tracker, const struct ks_field *fields,
			  const struct ks_event *ev);
/* Takes a wake-up or a migration. */
void ks_tracker_on_queue_event(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			       struct ks_span raw);
/* A CPU's ring has been full since its last event. A @number of -1 is every CPU. */
void ks_tracker_on_gap(struct ks_vcpu_tracker *tracker, int32_t number);
/* The vCPU that one of KVM's events is of, which thus runs. NULL if that has ended. */
struct ks_tracked_vcpu *ks_tracker_running_vcpu(struct ks_vcpu_tracker *tracker,
						const struct ks_event *ev);
