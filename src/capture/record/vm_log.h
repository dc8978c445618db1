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

/* All arguments must outlive the result. @header has @events, first and in order. */
struct ks_vm_log *ks_vm_log_new(struct ks_vms *vms, const struct ks_target *target,
				const struct ks_event_list *events, const struct ks_header *header);
void ks_vm_log_free(struct ks_vm_log *log);

/* Reads one round's records, fresh from the rings, and appends chunks for what is new. */
void ks_vm_log_round(struct ks_vm_log *log, struct ks_buf *records);

/* Appends the chunks of all VMs to the preamble of a new recording, and filters that too. */
void ks_vm_log_describe_again(struct ks_vm_log *log, struct ks_buf *records);

/* Appends the chunks of @vm as it is now, to take effect at @time_ns. */
void ks_vm_log_put(struct ks_vm_log *log, const struct ks_vm *vm, uint64_t time_ns,
		   struct ks_buf *out);

/* These say whether a VM, or any process, is among what is recorded, as far as is known. */
bool ks_vm_log_covers(const struct ks_vm_log *log, const struct ks_vm *vm);
bool ks_vm_log_covers_process(const struct ks_vm_log *log, int32_t pid);

/*
 * Returns the pids of the awaited VMs, or the cgroups' new processes, that the last round found.
 * Their earlier records were dropped.
 */
const struct ks_ints *ks_vm_log_new_vms(const struct ks_vm_log *log);

/* Tells of a record at @time_ns that the log will not be shown. */
void ks_vm_log_pass_time(struct ks_vm_log *log, uint64_t time_ns);

/* Returns the time of the latest record so far, or 0. */
uint64_t ks_vm_log_time_ns(const struct ks_vm_log *log);

struct ks_vm_activity {
	bool any_vm;	       /* a VM among the recorded ones existed */
	bool any_exit;	       /* one of them had an exit or an entry */
	bool any_guest_sample; /* an event other than a tracepoint sampled a guest */
};

struct ks_vm_activity ks_vm_log_activity(const struct ks_vm_log *log);

/* Warns of VMs that the user would expect in the stream, and that are not there. */
void ks_vm_log_note_gaps(const struct ks_vm_log *log, struct ks_notes *notes);
