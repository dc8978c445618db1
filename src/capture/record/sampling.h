/* sampling.h - opens a recorder's events, with the fields and rates that its options ask for. */
#pragma once
#include "capture/events/counters.h"
#include "capture/record/settings.h"

struct ks_sampling {
	const struct ks_record_options *options;
	const struct ks_event_list *events;
	struct ks_target *target; /* is widened if that takes too many descriptors */
	struct ks_notes *notes;
};

/*
 * Opens and maps them, disabled. @attrs gets one for each event in turn, and last the tracker, a
 * dummy that carries the records of tasks and mappings.
 */
KS_MUST_CHECK int ks_sampling_open(const struct ks_sampling *sampling, struct ks_counters *counters,
				   struct ks_attrs *attrs, struct ks_error *err);
