/*
 * live.h - the front end of the commands that watch the running host.
 *
 * On a terminal it shows a meter in the terminal interface. Otherwise it prints each interval, and
 * then the totals if the run is ended by a signal, by the target or by the user's command.
 */
#pragma once
#include "cli/results.h"
#include "live/meter.h"

struct ks_live_args {
	struct ks_output_args output;
	uint64_t delay_ns;
	uint64_t iterations; /* 0: no limit */
};

/* -d, --iterations and the output options. */
extern const struct ks_option ks_live_options[];
/* -p, --vm and --vcpu, into a struct ks_filter. */
extern const struct ks_option ks_live_filter_options[];
/* -a and --no-bpf. Pick one of them, into a bool. */
extern const struct ks_option ks_meter_options[];

/* What a command watches. */
struct ks_live_command {
	const char *title; /* as in struct ks_view */
	const struct ks_meter_ops *meter;
	const void *meter_options;
	const struct ks_filter *filter;
	bool all_cpus, no_bpf;
	bool opens_vm_views; /* keys lead from a VM to the views of cli/vm_views.h */
	/* If set, it gets the pid of the user's command before the meter starts. */
	int32_t *command_pid;
};

/* Runs the command in @cli's operands, if there is one. Returns an exit status, or fails. */
KS_MUST_CHECK int ks_cli_live(struct ks_cli *cli, const struct ks_live_args *args,
			      const struct ks_live_command *command, struct ks_error *err);

/* Keeps memory use flat in a command that may run for days. ks_cli_live() calls it itself. */
void ks_cli_prepare_long_run(struct ks_cli *cli);
