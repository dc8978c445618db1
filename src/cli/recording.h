/* recording.h - from a command's options to a running recorder, with a file or without. */
#pragma once
#include "capture/events/workload.h"
#include "capture/record/recorder.h"
#include "cli/options/record_options.h"

/* What a command adds to its options. Any hook may be NULL. */
struct ks_record_plan {
	const char *default_output; /* NULL: as `perf kvm` has it */
	/* Adds the command's own events, before those of -e. */
	int (*add_events)(struct ks_event_list *events, const void *context, struct ks_error *err);
	/* Adds more after those, or after the default event if there were none. */
	int (*add_last_events)(struct ks_event_list *events, const void *context,
			       struct ks_error *err);
	/* Adds the command's companions, before any event is opened. */
	int (*add_companions)(struct ks_companions *companions,
			      const struct ks_record_options *options, const void *context,
			      struct ks_error *err);
	/* Runs before sampling starts, to add observers. */
	int (*prepare)(struct ks_recorder *recorder, const void *context, struct ks_error *err);
	const void *context;
	uint64_t frequency_hz; /* where neither -F nor -c is given */
	bool call_chains;      /* even without -g */
	bool needs_vm;	       /* without one the recording is of no use */
};

/*
 * Starts a recorder whose stream is only for observers. @workload is prepared, or all zeroes. Then:
 * ks_workload_start(); ks_recorder_collect() whenever ks_recorder_fd() can be read or KS_ROUND_MS
 * have passed; ks_recorder_finish(). @cli and @args must outlive *out.
 */
KS_MUST_CHECK int ks_cli_start_recorder(struct ks_cli *cli, const struct ks_record_args *args,
					const struct ks_record_plan *plan,
					const struct ks_workload *workload,
					struct ks_recorder **out, struct ks_error *err);

/* All of that, into a file: records until the command in @cli's operands or the target ends, or a
 * signal. */
KS_MUST_CHECK int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
				const struct ks_record_plan *plan, struct ks_error *err);
