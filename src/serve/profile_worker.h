/* profile_worker.h - the worker that takes profiles, and that reads guests' memory if asked to. */
#pragma once
#include "live/live.h"
#include "live/record_plan.h"
#include "serve/channel.h"

/* A worker that reads guests' memory keeps them attached. Any other takes only one profile. */
static inline bool ks_profile_worker_stays(const struct ks_record_plan *plan)
{
	return !plan->options.symbols.no_guest_memory;
}

/* Follows the orders on @channel, with a recorder of @plan for the VMs of @filter. */
KS_MUST_CHECK int ks_profile_worker_run(const struct ks_record_plan *plan,
					const struct ks_filter *filter, struct ks_channel *channel,
					struct ks_error *err);
