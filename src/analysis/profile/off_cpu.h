/*
 * off_cpu.h - a recording's waits as a profile, so that reports and exports can show them. Each
 * kind of wait is an event of its own, whose period is in nanoseconds.
 */
#pragma once
#include "analysis/profile/profile.h"
#include "analysis/profile/waits.h"

/* Returns the event of this kind, which is also its index. No recording lists it. */
const struct ks_attr *ks_off_cpu_event(enum ks_wait_kind kind);

struct ks_off_cpu_summary {
	unsigned int kinds;		   /* the set of those that were sampled */
	uint64_t waited_ns[KS_WAIT_KINDS]; /* whether or not that kind was asked for */
	uint64_t sampled_ns;		   /* of the VM that was sampled longest */
};

/*
 * For a caller that has gathered @waits itself: adds those of the set @kinds to @profile, with
 * stacks that end at the function that waits. The rows of the waits' times become the entries'.
 * Fails as ks_off_cpu_read() does, and warns in @notes.
 */
KS_MUST_CHECK int ks_off_cpu_add(struct ks_profile *profile, const struct ks_waits *waits,
				 unsigned int kinds, struct ks_notes *notes, struct ks_error *err);

/*
 * Reads all of the profile's session, and adds the waits of the set @kinds to the profile. An
 * entry's place is the function that waits. Fails if the recording has no waits of these kinds.
 */
KS_MUST_CHECK int ks_off_cpu_read(struct ks_profile *profile, unsigned int kinds,
				  struct ks_off_cpu_summary *summary, struct ks_error *err);
