/* record_plan.h - puts a recorder together from its events and the helpers that they need. */
#pragma once
#include "capture/events/event_scope.h"
#include "live/meter.h"

/* All zeroes samples the default event. Any hook may be NULL. */
struct ks_record_plan {
	struct ks_record_options options;
	struct ks_strings events;    /* as given to -e; borrowed */
	struct ks_event_scope scope; /* borrowed */
	bool writes_file;
	unsigned int off_cpu; /* the set of enum ks_wait_kind to sample in guests */

	/* Adds the command's own events, before those of -e. */
	int (*add_events)(struct ks_event_list *events, const void *context, struct ks_error *err);
	/* Adds more events after those, or after the default event if there were none. */
	int (*add_last_events)(struct ks_event_list *events, const void *context,
			       struct ks_error *err);
	/* Adds the command's annotators, before any event is opened. */
	int (*add_annotators)(struct ks_annotators *annotators,
			      const struct ks_record_options *options, const void *context,
			      struct ks_error *err);
	const void *context;

	/* Only the commands that write a file read these. */
	const char *default_output; /* NULL: as in `perf kvm` */
	bool call_chains;	    /* even without -g */
	bool needs_vm;		    /* the recording is of no use without a VM */
};

/* The events and the annotator from which vCPUs' time is worked out. */
struct ks_record_plan ks_vcpu_time_plan(void);

/* Opens meter->recorder. The caller attaches its observers or its file, and then starts it. */
KS_MUST_CHECK int ks_meter_open_recorder(struct ks_meter *meter, const struct ks_record_plan *plan,
					 struct ks_error *err);

/* A meter that only opens a recorder, from the plan that is its options. It has no intervals. */
extern const struct ks_meter_ops ks_recorder_meter;
