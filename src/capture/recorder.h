/* recorder.h - samples the running host through perf_event, into a stream. */
#pragma once
#include "capture/counters.h"
#include "capture/stream.h"

struct ks_record_options {
	const struct ks_event_list *events;
	struct ks_ints pids; /* none: the whole system */
	bool starts_at_exec; /* @pids is our own child, which has yet to run its program */
	bool host, guest;
	uint64_t frequency_hz, period; /* at most one; 0 leaves the choice to us */
	bool call_chains;
	size_t ring_pages; /* a power of two; 0 leaves the choice to us */
	struct ks_symbol_options symbols;
	const char *output; /* NULL: only for observers */
	char *const *argv;  /* ours, for the header */
};

struct ks_recorder;

/*
 * Opens the events and the output, but samples nothing yet. An existing file is touched only once
 * all else has worked. @notes, and what @options points to, must outlive *out.
 */
KS_MUST_CHECK int ks_recorder_open(const struct ks_record_options *options, struct ks_notes *notes,
				   struct ks_recorder **out, struct ks_error *err);
/* Without ks_recorder_finish(), the recording stays marked as unfinished. */
void ks_recorder_free(struct ks_recorder *recorder);
KS_DEFINE_AUTO(ks_recorder)

KS_MUST_CHECK int ks_recorder_start(struct ks_recorder *recorder, struct ks_error *err);

/* A descriptor that can be read when a ring is half full, or a recorded thread has ended. */
int ks_recorder_fd(const struct ks_recorder *recorder);

/* Call it at least this often: it bounds what a killed recorder loses, and how late observers see.
 */
#define KS_ROUND_MS 200

/* Empties every ring into the stream, as one round. */
KS_MUST_CHECK int ks_recorder_collect(struct ks_recorder *recorder, struct ks_error *err);

/* Whether all recorded threads have ended. Never true system-wide. */
bool ks_recorder_target_is_gone(const struct ks_recorder *recorder);

KS_MUST_CHECK int ks_recorder_finish(struct ks_recorder *recorder, struct ks_error *err);

struct ks_stream *ks_recorder_stream(const struct ks_recorder *recorder);
const struct ks_counters *ks_recorder_counters(const struct ks_recorder *recorder);
