/* named_stacks.h - names every frame of a profile, for pictures and for other tools. */
#pragma once
#include "analysis/profile/profile.h"
#include "result/stacks.h"

/* What the profile has to keep apart. */
#define KS_STACKS_DETAILS                                                                          \
	(KS_BY_COMM | KS_BY_VCPU | KS_BY_GUEST_TASK | KS_BY_PLACE | KS_BY_STACK |                  \
	 KS_WITH_CYCLE_RATE)

/* The first event that samples what runs, and is no tracepoint; or NULL. */
const struct ks_attr *ks_sampling_event(const struct ks_header *header);

/* The samples of @event in the host's code, the guests', or both. The caller owns the result. */
struct ks_stacks *ks_named_stacks(const struct ks_profile *profile, const struct ks_attr *event,
				  bool host, bool guest);
