/* kvm_events.h - the tracepoints that the reports of exits need on this machine. */
#pragma once
#include "capture/events/event_list.h"

/* A set of the values of `stat report --event` has a bit for each, in the architecture's order. */
#define KS_ALL_KVM_KINDS (~0u)

/* Returns the kinds that @text lists with commas, or 0 if it lists anything else. */
unsigned int ks_kvm_kinds_named(const char *text);

/* Appends those that the running kernel has for @kinds. Every kind needs exits and entries. */
KS_MUST_CHECK int ks_event_list_add_kvm_kinds(struct ks_event_list *list, unsigned int kinds,
					      struct ks_error *err);

static inline KS_MUST_CHECK int ks_event_list_add_kvm(struct ks_event_list *list,
						      struct ks_error *err)
{
	return ks_event_list_add_kvm_kinds(list, KS_ALL_KVM_KINDS, err);
}
