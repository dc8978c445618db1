/* record_run.h - one run of a recorder: its command, its signals and its loop. */
#pragma once
#include "capture/events/workload.h"
#include "cli/options/record_options.h"
#include "live/live.h"
#include "live/record_plan.h"

struct ks_record_run {
	struct ks_cli *cli;
	const struct ks_record_args *args;
	struct ks_record_plan plan;

	/* The caller sets these two. @is_signalled tells whether SIGUSR2 has come. */
	int (*after_round)(struct ks_record_run *run, bool is_signalled, struct ks_error *err);
	void *context;
	bool is_over;	   /* @after_round sets this to end the run */
	bool may_be_probe; /* it makes nothing but a recording, which may go to /dev/null */

	struct ks_workload workload;
	struct ks_live live;
	struct ks_recorder *recorder; /* belongs to @live */
	int signal_fd;
	uint64_t begin_ns; /* when the delay is over */
};

/* Checks @args, and copies them into @plan's options and events. */
KS_MUST_CHECK int ks_cli_fill_plan(const struct ks_cli *cli, const struct ks_record_args *args,
				   struct ks_record_plan *plan, struct ks_error *err);

/* @cli and @args must outlive the result. */
struct ks_record_run ks_record_run_of(struct ks_cli *cli, const struct ks_record_args *args,
				      const struct ks_record_plan *plan);
void ks_record_run_fini(struct ks_record_run *run);

/*
 * Forks the command and opens the events, but starts neither. With @owns_stdout, the command writes
 * to standard error instead.
 */
KS_MUST_CHECK int ks_record_run_open(struct ks_record_run *run, bool owns_stdout,
				     struct ks_error *err);

/* Starts the recorder. With a delay, it may start the command first, and wait. */
KS_MUST_CHECK int ks_record_run_start(struct ks_record_run *run, struct ks_error *err);

/*
 * Starts the command, and records with the started recorder until a signal comes, the command or
 * the target ends, or the monotonic clock is at @until_ns. The recorder has then finished.
 */
KS_MUST_CHECK int ks_record_run_until(struct ks_record_run *run, uint64_t until_ns,
				      struct ks_error *err);

uint64_t ks_record_run_samples(const struct ks_record_run *run);

/* Whether the run needs a VM, and has seen none so far. */
bool ks_record_run_lacks_vm(const struct ks_record_run *run);
/* Fails with the reason why no VM was seen. A probe only warns of it. */
KS_MUST_CHECK int ks_record_run_explain_no_vm(const struct ks_record_run *run,
					      struct ks_error *err);

/* Where no command sets the duration, says that the run is @doing something until Ctrl-C. */
void ks_record_run_announce(const struct ks_record_run *run, const char *doing);
