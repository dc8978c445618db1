/* bpf_plan.h - decides which of a recorder's events BPF can give just as perf_event would. */
#pragma once
#include "capture/record/bpf_samples.h"
#include "capture/record/sampling.h"

struct ks_bpf_hook_plan {
	struct ks_event_spec *spec; /* NULL if this kind of event is not used */
	uint64_t tracepoint_id;
};

/* All zeroes is a plan that leaves everything to perf_event. */
struct ks_bpf_plan {
	struct ks_bpf_hook_plan hooks[KS_BPF_EVENT_KINDS];
	struct ks_bpf_event_setup setup;
	bool cannot_read_vcpus;
};

/*
 * Plans the events of @sampling, and binds @samples to them. Returns false if none is for BPF. Then
 * it sets *@why_not to a static clause, unless the command has no such events at all.
 */
bool ks_bpf_plan_make(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
		      struct ks_bpf_samples *samples, const char **why_not);

/* Has kvm_entry copied from its record, which needs none of KVM's types. */
void ks_bpf_plan_copy_entries(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
			      struct ks_bpf_samples *samples);

/* Leaves the scheduler's events and timers to perf_event. */
void ks_bpf_plan_drop_scheduler(struct ks_bpf_plan *plan);

/* Returns the id of the samples of the event at @index. The kernel's ids never get this high. */
static inline uint64_t ks_bpf_sample_id(size_t index)
{
	return (UINT64_C(1) << 48) + index;
}
