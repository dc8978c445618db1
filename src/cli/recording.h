/* recording.h - what the commands that record have in common, from their options to their file. */
#pragma once
#include "cli/record_run.h"

/* Makes @args cover the whole host unless they name VMs: a command only sets the duration. */
static inline void ks_cover_whole_vms(struct ks_record_args *args)
{
	args->target.all_cpus |= !args->target.pids.len && !args->target.vms.len;
}

static inline struct ks_record_plan ks_vcpu_record_plan(struct ks_record_args *args)
{
	ks_cover_whole_vms(args);
	return ks_vcpu_time_plan();
}

/*
 * Records into a file, until a signal comes or the target or the command in @cli's operands ends.
 * @plan has the command's hooks; @args gives the rest.
 */
KS_MUST_CHECK int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
				const struct ks_record_plan *plan, struct ks_error *err);

/* A command that analyses the recorder's stream as it comes, and has one result at the end. */
struct ks_measurement {
	uint64_t duration_ns; /* if the operands hold no command */
	/* Adds observers to @session, before its first event. */
	void (*begin)(void *context, struct ks_session *session);
	/* Gives the result after the last event. Returns an exit status, or fails. */
	int (*end)(void *context, struct ks_error *err);
	void *context;
};

/* As ks_cli_record(), but writes a file only if @args names one. */
KS_MUST_CHECK int ks_cli_measure(struct ks_cli *cli, const struct ks_record_args *args,
				 const struct ks_record_plan *plan,
				 const struct ks_measurement *measurement, struct ks_error *err);
