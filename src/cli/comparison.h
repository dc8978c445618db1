/* comparison.h - the start and the end of a command that compares two recordings with a limit. */
#pragma once
#include "cli/results.h"

struct ks_comparison {
	const char *before_path, *after_path;
	double limit_percent; /* -1 without --fail-over */

	/* The command fills these in. */
	const struct ks_session *before, *after;
	size_t regressions;
};

/* Takes the two operands, and the value of --fail-over: "10", "10%" or NULL. */
KS_MUST_CHECK int ks_comparison_begin(const struct ks_cli *cli, const char *fail_over,
				      struct ks_comparison *out, struct ks_error *err);

/*
 * Prints and frees @result, and returns the exit status. It fails if there are regressions, which
 * it calls kinds of @subject.
 */
KS_MUST_CHECK int ks_comparison_end(struct ks_cli *cli, const struct ks_comparison *comparison,
				    const struct ks_output_args *output, struct ks_result *result,
				    const char *subject, struct ks_error *err);
