/* target.h - the CPUs and threads that events are opened on. */
#pragma once
#include "base/notes.h"
#include "capture/events/event_list.h"
#include "capture/vms/vms.h"

/* What the user asked for. All zeroes is the whole host. */
struct ks_target_spec {
	bool all_cpus;
	struct ks_ints pids, tids, cpus;
	struct ks_strings vms;
	const char *user;  /* a name or number: all processes of that user; may be NULL */
	bool each_process; /* the whole host is taken process by process */
	bool is_by_cgroup; /* events are limited to cgroups, and so are opened on CPUs */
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
	const char *user;	       /* whose processes @pids are, or NULL */
	const char *cgroup;	    /* if all events are limited to cgroups, the first; or NULL */
	struct ks_ints cgroup_pids; /* the processes in those cgroups at the start */
	unsigned int reopenings;
};

void ks_target_fini(struct ks_target *target);

/* @vms are those that run now. The names in @spec must outlive @target. */
KS_MUST_CHECK int ks_target_init(struct ks_target *target, const struct ks_target_spec *spec,
				 const struct ks_vms *vms, struct ks_error *err);

/* If each of @events is limited to a cgroup, makes those the target. @events must outlive it. */
void ks_target_narrow_to_cgroups(struct ks_target *target, const struct ks_event_list *events);

/* Warns of the CPUs that @spec names, and that are not online. */
void ks_target_note_absent_cpus(const struct ks_target *target, const struct ks_target_spec *spec,
				struct ks_notes *notes);

/* Returns a message for a target in which no VM ran, or NULL. The caller frees it. */
char *ks_target_explain_no_vm(const struct ks_target *target);

static inline bool ks_target_is_system_wide(const struct ks_target *target)
{
	return !target->pids.len;
}

/* Whether it is a part of the host that VMs may yet join. */
static inline bool ks_target_awaits_vms(const struct ks_target *target)
{
	return target->awaited_vms.len || target->cgroup;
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
