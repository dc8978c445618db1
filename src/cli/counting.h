/* counting.h - counts events until a command or the target ends, as `perf stat` does. */
#pragma once
#include "cli/count_log.h"
#include "cli/options/record_options.h"

struct ks_count_args {
	struct ks_record_args
		capture; /* only its target, events, scope, delay and sides are used */
	struct ks_strings each_cgroup;
	unsigned int detail; /* how often -d was given */
	bool no_events, no_scale;
	enum ks_aggregation per;

	uint64_t runs;		    /* 0: until a signal */
	const char *before, *after; /* shell commands, around each run */
	bool syncs;
	uint64_t interval_ns, max_intervals, timeout_ns;
	bool summary;

	struct ks_count_log_args log;
	const char *save; /* a file for the counts, or NULL */
};

/* Runs the command in @cli's operands, if there is one, and prints the counts. */
KS_MUST_CHECK int ks_cli_count(struct ks_cli *cli, const struct ks_count_args *args,
			       struct ks_error *err);
