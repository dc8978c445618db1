/* kvm_events.h - KVM's tracepoints on the running host. */
#pragma once
#include "capture/events/event_list.h"

/* Appends what `stat report` needs on this machine, for every --event. */
KS_MUST_CHECK int ks_event_list_add_kvm(struct ks_event_list *list, struct ks_error *err);
