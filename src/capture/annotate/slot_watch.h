/*
 * slot_watch.h - follows the memory slots of every VM through BPF: when a VMM logs the writes to
 * its guest's RAM, when it reads that log, and how much of the RAM it discards.
 */
#pragma once
#include "base/error.h"
#include "base/notes.h"
#include "capture/bpf/memory_maps.h"
#include "capture/vms/vms.h"
#include "perfdata/chunks/memory_chunks.h"

struct ks_slot_watch;

KS_MUST_CHECK int ks_slot_watch_open(struct ks_notes *notes, struct ks_slot_watch **out,
				     struct ks_error *err);
void ks_slot_watch_free(struct ks_slot_watch *watch);
KS_DEFINE_AUTO(ks_slot_watch)

/* If false, only the slots that a VMM sets from now on are known. */
bool ks_slot_watch_knows_old_slots(const struct ks_slot_watch *watch);

struct ks_dirty_log_event {
	uint64_t time_ns; /* in CLOCK_MONOTONIC */
	struct ks_dirty_log_chunk chunk;
};

struct ks_dirty_log_events {
	struct ks_dirty_log_event *items;
	size_t len, cap;
};

/* Returns what has happened since the last call. The list is valid until the next. */
const struct ks_dirty_log_events *ks_slot_watch_collect(struct ks_slot_watch *watch);

/* Returns how much of the VM's RAM is logged. That is 0 if only a frame buffer is. */
uint64_t ks_slot_watch_logged_bytes(const struct ks_slot_watch *watch, int32_t pid);

/* Returns running totals, which count from when the VM's slots became known. */
struct ks_bpf_advice ks_slot_watch_advice(const struct ks_slot_watch *watch, int32_t pid);

/* Forgets the VMs that have ended. */
void ks_slot_watch_prune(struct ks_slot_watch *watch, const struct ks_vms *vms);

uint64_t ks_slot_watch_dropped_events(const struct ks_slot_watch *watch);
