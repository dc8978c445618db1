/*
 * fault_workers.h - finds asynchronous page faults in a recording that lacks KVM's events for them,
 * as most by perf do. It is private to the vCPU tracker.
 */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

static inline bool ks_tracker_needs_fault_workers(const struct ks_vcpu_tracker *tracker)
{
	const struct ks_vcpu_events *events = &tracker->events;

	return events->has[KS_ON_FAULT] && !events->has[KS_ON_PAGE_MISSING] &&
	       events->arch == &ks_kvm_x86;
}

/* Takes one of the scheduler's events, after the tracker has. */
void ks_tracker_follow_fault_workers(struct ks_vcpu_tracker *tracker,
				     const struct ks_vcpu_event *event, const struct ks_event *ev);
