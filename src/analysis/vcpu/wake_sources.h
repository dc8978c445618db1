/* wake_sources.h - runs kvm/vcpu/wakes.h on a recording's events. It is private to the tracker. */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

/* These take sched_waking, and kvm_set_irq or kvm_msi_set_irq. */
void ks_tracker_on_waking(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			  const struct ks_event *ev);
void ks_tracker_on_raise(struct ks_vcpu_tracker *tracker, const struct ks_vcpu_event *event,
			 const struct ks_event *ev);

/* Takes each of KVM's events of @vcpu but its exits, after its time has been charged. */
void ks_tracker_follow_wakes(struct ks_vcpu_tracker *tracker, struct ks_tracked_vcpu *vcpu,
			     const struct ks_vcpu_event *event, struct ks_span raw);

/* Moves the waits for I/O that have ended into the account, as far as its idle time allows. */
void ks_tracker_settle_io(struct ks_tracked_vcpu *vcpu);

/* Frees the doorbells of the VMs that have no vCPU left. */
void ks_tracker_sweep_doorbells(struct ks_vcpu_tracker *tracker);
