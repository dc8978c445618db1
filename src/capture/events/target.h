/* target.h - the CPUs and threads that events are opened on. */
#pragma once
#include "base/notes.h"
#include "capture/vms/vms.h"

/* What the user asked for. All zeroes is the whole host. */
struct ks_target_spec {
	bool all_cpus;
	struct ks_ints pids, tids, cpus;
	struct ks_strings vms;
	bool no_inherit;
	int32_t command_pid; /* our own child, which has yet to run its program; or 0 */
};

/* The list that holds only -1, which to perf_event means any task or any CPU. */
extern const struct ks_ints ks_any_one;

/* All zeroes is an empty one. */
struct ks_target {
	struct ks_ints cpus; /* those chosen */
	struct ks_ints online_cpus;
	struct ks_ints pids;   /* the processes; none if it is system-wide */
	struct ks_ints tids;   /* their chosen threads */
	bool starts_at_exec;   /* the target is our child, which has yet to exec */
	bool follows_children; /* threads and processes that it starts belong to it */
	/* Events are opened on all tasks, and the samples of those that were not chosen dropped. */
	bool is_filtered;
	struct ks_strings awaited_vms; /* chosen by name alone, since they may start later */
	unsigned int reopenings;
};

void ks_target_fini(struct ks_target *target);

/* @vms are those that run now. The names in @spec must outlive @target. */
KS_MUST_CHECK int ks_target_init(struct ks_target *target, const struct ks_target_spec *spec,
				 const struct ks_vms *vms, struct ks_error *err);

/* Warns of the CPUs that @spec names, and that are not online. */
void ks_target_note_absent_cpus(const struct ks_target *target, const struct ks_target_spec *spec,
				struct ks_notes *notes);

/* Returns a message for a target in which no VM ran, or NULL. The caller frees it. */
char *ks_target_explain_no_vm(const struct ks_target *target);

static inline bool ks_target_is_system_wide(const struct ks_target *target)
{
	return !target->pids.len;
}

/* Whether events are opened on each of its threads. */
static inline bool ks_target_is_by_thread(const struct ks_target *target)
{
	return target->pids.len && !target->is_filtered;
}

/*
 * A thread that starts while events are being opened may inherit all of them, some or none. Call
 * this once they are open. If it returns true, @target has its new threads, and all events must be
 * opened again.
 */
bool ks_target_has_grown(struct ks_target *target, struct ks_notes *notes);

/* Whether all its processes have ended. Never true system-wide. */
bool ks_target_has_ended(const struct ks_target *target);
