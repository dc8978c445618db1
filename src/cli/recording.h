/* recording.h - the options and the run that every command which records has in common. */
#pragma once
#include "capture/recorder.h"
#include "cli/common.h"

struct ks_record_args {
	struct ks_guest_args guest;
	const char *output;
	struct ks_strings events;
	struct ks_ints pids;
	bool all_cpus;
	size_t ring_pages;
	bool ignored;
};

extern const struct ks_option ks_record_options[];

#define KS_RECORD_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_record_options, NULL)

/* What a command adds to those options. */
struct ks_record_plan {
	const char *default_output; /* NULL: as `perf kvm` has it */
	/* Adds the command's own events, before those of -e. May be NULL. */
	int (*add_events)(struct ks_event_list *events, const void *context, struct ks_error *err);
	/* Runs before sampling starts, to add observers. May be NULL. */
	int (*prepare)(struct ks_recorder *recorder, const void *context, struct ks_error *err);
	const void *context;
	uint64_t frequency_hz, period;
	bool call_chains;
	bool needs_vm; /* without one the recording is of no use */
};

/* Records until the command in @cli's operands ends, the target ends, or a signal comes. */
KS_MUST_CHECK int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
				const struct ks_record_plan *plan, struct ks_error *err);
