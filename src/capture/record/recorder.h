/* recorder.h - samples the running host through perf_event, into a stream. */
#pragma once
#include "capture/events/counters.h"
#include "capture/record/annotator.h"
#include "capture/record/settings.h"
#include "capture/record/vm_log.h"
#include "capture/stream/stream.h"

struct ks_recorder;

/*
 * Opens the events, but samples nothing yet. The recorder takes over the contents of both lists,
 * even if this fails. @notes, and what @options points to, must outlive *out.
 */
KS_MUST_CHECK int ks_recorder_open(const struct ks_record_options *options,
				   struct ks_event_list *events, struct ks_annotators *annotators,
				   struct ks_notes *notes, struct ks_recorder **out,
				   struct ks_error *err);
/* Without ks_recorder_finish(), the recording stays marked as unfinished. */
void ks_recorder_free(struct ks_recorder *recorder);
KS_DEFINE_AUTO(ks_recorder)

/*
 * Call the next three between rounds. After a failure of one, the recorder can only be freed.
 *
 * This sends the stream to @sink, which the recorder takes over even if this fails. After the start
 * it describes everything again, so that each recording can be read alone.
 */
KS_MUST_CHECK int ks_recorder_set_sink(struct ks_recorder *recorder, struct ks_sink sink,
				       struct ks_error *err);

/* Completes the recording in the present sink. Set another before the next round. */
KS_MUST_CHECK int ks_recorder_end_recording(struct ks_recorder *recorder, struct ks_error *err);

/* Gives the present sink a new preamble, after which it needs nothing that came before. */
KS_MUST_CHECK int ks_recorder_describe_again(struct ks_recorder *recorder, struct ks_error *err);

/* Describes the host and follows its tasks. Unless the options have a delay, sampling begins too.
 */
KS_MUST_CHECK int ks_recorder_start(struct ks_recorder *recorder, struct ks_error *err);
void ks_recorder_begin_sampling(struct ks_recorder *recorder);
bool ks_recorder_is_sampling(const struct ks_recorder *recorder);

/* Whether it follows the scheduler on the whole host, whatever its target. */
bool ks_recorder_traces_scheduler(const struct ks_recorder *recorder);

/*
 * Returns a descriptor that is readable when a round is due: a ring is half full, or a VM is new.
 */
int ks_recorder_fd(const struct ks_recorder *recorder);

/* Makes a round due whenever an annotator's @fd is readable. Its round() must empty @fd. */
KS_MUST_CHECK int ks_recorder_wake_on(struct ks_recorder *recorder, int fd, struct ks_error *err);

/* Collect at least this often, to bound what a killed recorder loses, and observers' delay. */
#define KS_ROUND_MS 200

/* Empties every ring into the stream, as one round. */
KS_MUST_CHECK int ks_recorder_collect(struct ks_recorder *recorder, struct ks_error *err);

/* Brings up to date what is read only now and then, so that a recording can end with the next
 * round. */
void ks_recorder_checkpoint(struct ks_recorder *recorder);

/* Whether all recorded threads have ended. Never true system-wide. */
bool ks_recorder_target_is_gone(const struct ks_recorder *recorder);

KS_MUST_CHECK int ks_recorder_finish(struct ks_recorder *recorder, struct ks_error *err);

struct ks_stream *ks_recorder_stream(const struct ks_recorder *recorder);
const struct ks_counters *ks_recorder_counters(const struct ks_recorder *recorder);
const struct ks_late_cpus *ks_recorder_late_cpus(const struct ks_recorder *recorder);
/* Returns NULL if no event traces. */
struct ks_aux_trace *ks_recorder_aux_trace(const struct ks_recorder *recorder);
const struct ks_record_options *ks_recorder_options(const struct ks_recorder *recorder);
const struct ks_target *ks_recorder_target(const struct ks_recorder *recorder);
struct ks_notes *ks_recorder_notes(const struct ks_recorder *recorder);

/*
 * Returns all VMs of the host, up to date in each round. A VM that has ended is freed a few rounds
 * later, so keep its pid and start time rather than a pointer.
 */
struct ks_vms *ks_recorder_vms(struct ks_recorder *recorder);

/* Whether @vm is among what is recorded. */
bool ks_recorder_covers(const struct ks_recorder *recorder, const struct ks_vm *vm);

/* Counts up @vm's boot number, and appends its chunks to @out, to take effect at @time_ns. */
void ks_recorder_vm_rebooted(struct ks_recorder *recorder, struct ks_vm *vm, uint64_t time_ns,
			     struct ks_buf *out);

/* Returns the time of the latest record from the rings, or 0. Chunks are dated with it. */
uint64_t ks_recorder_time_ns(const struct ks_recorder *recorder);

struct ks_vm_activity ks_recorder_vm_activity(const struct ks_recorder *recorder);

/*
 * If VMs exist but the events have shown no exit or guest sample so far, returns a message with the
 * cause and the fix, which the caller frees. Otherwise it returns NULL.
 */
char *ks_recorder_explain_silence(const struct ks_recorder *recorder);
