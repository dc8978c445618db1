/*
 * aux_trace.h - the recorder's hardware trace. Its bytes go from the AUX rings straight to the
 * sink, since nothing here decodes them. Each function but the first accepts NULL, for no trace.
 */
#pragma once
#include "capture/record/sampling.h"
#include "capture/record/vm_log.h"
#include "capture/stream/stream.h"

struct ks_aux_trace;

/*
 * Call this before the events are opened. It completes those of @events that trace, and makes
 * @options ask for the records that a decoder needs. *out is NULL if no event traces. All arguments
 * must outlive it.
 */
KS_MUST_CHECK int ks_aux_trace_new(struct ks_event_list *events, struct ks_record_options *options,
				   const struct ks_target *target, struct ks_notes *notes,
				   struct ks_aux_trace **out, struct ks_error *err);
/* Call this before the counters are closed. */
void ks_aux_trace_free(struct ks_aux_trace *trace);

/* @counters are open and mapped, and must outlive @trace. */
KS_MUST_CHECK int ks_aux_trace_map(struct ks_aux_trace *trace, struct ks_counters *counters,
				   struct ks_error *err);

/* Appends AUXTRACE_INFO, which perf wants after ID_INDEX. */
void ks_aux_trace_describe(const struct ks_aux_trace *trace, struct ks_buf *out);

/* In snapshot mode, makes the next round take a snapshot. */
void ks_aux_trace_request_snapshot(struct ks_aux_trace *trace);
/* Call this before the last round. */
void ks_aux_trace_end(struct ks_aux_trace *trace);

/* Writes out what is due of the trace. The rings of records have just been drained to @stream. */
KS_MUST_CHECK int ks_aux_trace_round(struct ks_aux_trace *trace, struct ks_stream *stream,
				     struct ks_error *err);

/* Takes the ids of the tasks that are not recorded out of the context switches in @records. */
void ks_aux_trace_hide_others(const struct ks_aux_trace *trace, const struct ks_vm_log *log,
			      struct ks_buf *records);

/* Returns how many bytes of trace have been written. */
uint64_t ks_aux_trace_bytes(const struct ks_aux_trace *trace);
