/* timed_profile.h - samples the running host for a set time, into named stacks. */
#pragma once
#include "live/live.h"
#include "live/record_plan.h"
#include "result/stacks.h"

/* Runs @live for @duration_ns; afterwards it is good only for freeing. The caller owns *out. */
KS_MUST_CHECK int ks_timed_profile(struct ks_live *live, const struct ks_record_plan *plan,
				   uint64_t duration_ns, struct ks_stacks **out,
				   uint64_t *lost_events, struct ks_error *err);
