/* vcpu_scheduling.h - the events and the annotator that `vcpu report` needs in a recording. */
#pragma once
#include "capture/events/event_list.h"
#include "capture/record/annotator.h"

/* Fails in a pid namespace, where a sample and the scheduler give one thread different ids. */
KS_MUST_CHECK int ks_vcpu_check_pid_namespace(struct ks_error *err);

/* Appends KVM's events, and the scheduler's for the whole host. */
KS_MUST_CHECK int ks_event_list_add_vcpu(struct ks_event_list *list, struct ks_error *err);

/* Adds the annotator that records CPU quotas, and which vCPUs sleep at the start. */
void ks_annotators_add_vcpu(struct ks_annotators *annotators);

/* Whether a vCPU thread is known to sleep now. If so, *halted says whether its guest halted. */
bool ks_vcpu_is_asleep(int32_t tid, bool *halted);
