/*
 * vm_log.h - keeps a stream's VM and VCPU chunks up to date, so that each stands before the first
 * sample that needs it; and drops the records of tasks that were not chosen.
 */
#pragma once
#include "base/notes.h"
#include "capture/events/event_list.h"
#include "capture/events/target.h"
#include "perfdata/format/header.h"

struct ks_vm_log;

/* All arguments must outlive it. @header has @events, first and in order. */
struct ks_vm_log *ks_vm_log_new(struct ks_vms *vms, const struct ks_target *target,
				const struct ks_event_list *events, const struct ks_header *header);
void ks_vm_log_free(struct ks_vm_log *log);

/* Reads one round's records, fresh from the rings, and appends chunks for what is new. */
void ks_vm_log_round(struct ks_vm_log *log, struct ks_buf *records);

/* Appends the chunks of @vm as it is now, to take effect at @time_ns. */
void ks_vm_log_put(struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out);

/* Whether it is among what is recorded, as far as is known. */
bool ks_vm_log_covers(const struct ks_vm_log *log, const struct ks_vm *vm);

/* Whether process @pid is, be it a VMM or not. */
bool ks_vm_log_covers_process(const struct ks_vm_log *log, int32_t pid);

/* The awaited VMs that the last round found, by pid. Their records until then were dropped. */
const struct ks_ints *ks_vm_log_newcomers(const struct ks_vm_log *log);

/* Of the latest record so far, or 0. */
uint64_t ks_vm_log_time_ns(const struct ks_vm_log *log);

struct ks_vm_sightings {
	bool any_vm;	       /* a VM among the recorded ones existed */
	bool any_exit;	       /* or entry */
	bool any_guest_sample; /* by an event that is no tracepoint */
};

struct ks_vm_sightings ks_vm_log_sightings(const struct ks_vm_log *log);

/* Warns of VMs that the user would expect in the stream, and that are not there. */
void ks_vm_log_note_gaps(const struct ks_vm_log *log, struct ks_notes *notes);
