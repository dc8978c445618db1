/* vcpu_companion.h - what a recorder needs so that `vcpu report` can read its stream. */
#pragma once
#include "capture/events/event_list.h"
#include "capture/record/companion.h"

/* Fails in a pid namespace, where a sample and the scheduler give one thread different ids. */
KS_MUST_CHECK int ks_vcpu_check_pid_namespace(struct ks_error *err);

/* Appends KVM's events, and the scheduler's for the whole host. */
KS_MUST_CHECK int ks_event_list_add_vcpu(struct ks_event_list *list, struct ks_error *err);

/* Adds the one that records CPU quotas, and which vCPUs sleep at the start. */
void ks_companions_add_vcpu(struct ks_companions *companions);

/* Whether a vCPU thread sleeps now; and if so, whether in a halt. False if that is hidden. */
bool ks_vcpu_is_asleep(int32_t tid, bool *halted);
