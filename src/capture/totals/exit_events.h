/* exit_events.h - the running host's exits without BPF: each event is read through perf_event. */
#pragma once
#include "capture/record/recorder.h"
#include "capture/totals/exit_batch.h"

struct ks_exit_events;

/* Appends the tracepoints that @context, a struct ks_exit_request, needs. */
int ks_event_list_add_exits(struct ks_event_list *list, const void *context, struct ks_error *err);

/* Starts @recorder, which has those events in the monotonic clock. Both must outlive *out. */
KS_MUST_CHECK int ks_exit_events_open(const struct ks_exit_request *request,
				      struct ks_recorder *recorder, struct ks_exit_events **out,
				      struct ks_error *err);
void ks_exit_events_free(struct ks_exit_events *events);
KS_DEFINE_AUTO(ks_exit_events)

/* Fills @out, which must be empty. With @last, the recorder stops first. */
KS_MUST_CHECK int ks_exit_events_take(struct ks_exit_events *events, bool last,
				      struct ks_exit_batch *out, struct ks_error *err);
