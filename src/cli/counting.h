/* counting.h - counts events until a command or the target ends, as `perf stat` does. */
#pragma once
#include "cli/options/record_options.h"

struct ks_count_args {
	struct ks_record_args capture; /* only its target, events and sides are used */
	struct ks_output_args output;
	const char *save; /* a file for the counts, or NULL */
};

/* Runs the command in @cli's operands, if there is one, and prints the counts. */
KS_MUST_CHECK int ks_cli_count(struct ks_cli *cli, const struct ks_count_args *args,
			       struct ks_error *err);
