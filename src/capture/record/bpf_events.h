/*
 * bpf_events.h - takes KVM's and the scheduler's events from BPF, which costs a vCPU a fraction of
 * what perf_event does. All calls but the first accept NULL, and then do nothing.
 */
#pragma once
#include "capture/record/sampling.h"
#include "capture/record/vm_log.h"
#include "capture/stream/stream.h"

struct ks_bpf_events;

/*
 * Call this before the events are opened. It attaches BPF to those that it can give, and sets their
 * bpf_id. Their times are monotonic, so those of all others must be.
 *
 * Returns NULL if all are left to perf_event. If that is because BPF failed, @why_not has a code
 * other than 0. @sampling and @vms must outlive the result.
 */
struct ks_bpf_events *ks_bpf_events_open(const struct ks_sampling *sampling,
					 const struct ks_vms *vms, struct ks_error *why_not);
void ks_bpf_events_free(struct ks_bpf_events *events);

/* Returns a descriptor that is readable when a ring is half full. @events is not NULL. */
int ks_bpf_events_fd(const struct ks_bpf_events *events);

void ks_bpf_events_start(struct ks_bpf_events *events);
void ks_bpf_events_stop(struct ks_bpf_events *events);

/* Empties the rings into this round of @stream. */
void ks_bpf_events_round(struct ks_bpf_events *events, struct ks_stream *stream,
			 struct ks_vm_log *vm_log);

/* Appends what a recording that begins here has to know of earlier rounds. */
void ks_bpf_events_describe(const struct ks_bpf_events *events, struct ks_buf *out);
