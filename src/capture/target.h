/* target.h - the CPUs and threads that events are opened on. */
#pragma once
#include "base/error.h"
#include "base/vec.h"

/* All zeroes is an empty one. */
struct ks_target {
	struct ks_ints cpus;
	struct ks_ints pids; /* the processes; none if it is system-wide */
	struct ks_ints tids; /* their threads; -1 alone if it is system-wide */
	bool starts_at_exec; /* it is our own child, which has yet to run its program */
};

void ks_target_fini(struct ks_target *target);

/* Every online CPU; and every thread of @pids, or with none of those the whole system. */
KS_MUST_CHECK int ks_target_init(struct ks_target *target, const struct ks_ints *pids,
				 struct ks_error *err);

static inline bool ks_target_is_system_wide(const struct ks_target *target)
{
	return !target->pids.len;
}
