/* named_stacks.h - names every frame of a profile, for pictures and for other tools. */
#pragma once
#include "analysis/profile/profile.h"
#include "result/series.h"
#include "result/stacks.h"

/* The details that a profile needs for ks_named_stacks(). */
#define KS_STACKS_DETAILS                                                                          \
	(KS_BY_COMM | KS_BY_VCPU | KS_BY_GUEST_TASK | KS_BY_PLACE | KS_BY_STACK |                  \
	 KS_WITH_CYCLE_RATE)

/* Returns the first event that is neither a tracepoint nor a dummy, or NULL. */
const struct ks_attr *ks_sampling_event(const struct ks_header *header);

/*
 * Names @event's samples in the host's code, the guests', or both. The caller owns the result.
 * @times may be NULL. It comes with a row for each entry, and is left with one for each stack.
 */
struct ks_stacks *ks_named_stacks(const struct ks_profile *profile, const struct ks_attr *event,
				  bool host, bool guest, struct ks_series_set *times);

/* The same for a profile of waits. The outermost frame of each stack is its kind, as "[blocked]".
 */
struct ks_stacks *ks_named_waits(const struct ks_profile *profile, struct ks_series_set *times);
