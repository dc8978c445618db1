/* target.h - the CPUs and threads that events are opened on. */
#pragma once
#include "capture/vms.h"

/* What the user asked for. All zeroes is the whole host. */
struct ks_target_spec {
	bool all_cpus;
	struct ks_ints pids, tids, cpus;
	struct ks_strings vms;
	int32_t command_pid; /* our own child, which has yet to run its program; or 0 */
};

/* All zeroes is an empty one. */
struct ks_target {
	struct ks_ints cpus; /* those chosen */
	struct ks_ints online_cpus;
	struct ks_ints pids; /* the processes; none if it is system-wide */
	struct ks_ints tids; /* their threads; -1 alone if it is system-wide */
	bool starts_at_exec; /* it is our own child, which has yet to run its program */
	/* Not empty if the host is recorded only for the sake of these VMs, which may start later.
	 */
	struct ks_strings awaited_vms;
};

void ks_target_fini(struct ks_target *target);

/* @vms are those that run now. The names in @spec must outlive @target. */
KS_MUST_CHECK int ks_target_init(struct ks_target *target, const struct ks_target_spec *spec,
				 const struct ks_vms *vms, struct ks_error *err);

static inline bool ks_target_is_system_wide(const struct ks_target *target)
{
	return !target->pids.len;
}
