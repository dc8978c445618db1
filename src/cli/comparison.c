#include "cli/comparison.h"

#include <math.h>
#include <stdlib.h>

static int parse_fail_over(const char *text, double *percent, struct ks_error *err)
{
	char *end = NULL;

	*percent = text ? strtod(text, &end) : -1;
	if (text && (end == text || end[*end == '%'] || !isfinite(*percent) || *percent < 0))
		return ks_fail(err, -EINVAL, "--fail-over takes a percentage, such as 10, not '%s'",
			       text);
	return 0;
}

int ks_comparison_begin(const struct ks_cli *cli, const char *fail_over, struct ks_comparison *out,
			struct ks_error *err)
{
	if (cli->operands.len != 2)
		return ks_fail(err, -EINVAL,
			       "name two recordings: the one before, and the one after");
	*out = (struct ks_comparison){ .before_path = cli->operands.items[0],
				       .after_path = cli->operands.items[1] };
	return parse_fail_over(fail_over, &out->limit_percent, err);
}

int ks_comparison_end(struct ks_cli *cli, const struct ks_comparison *comparison,
		      const struct ks_output_args *output, struct ks_result *result,
		      const char *subject, struct ks_error *err)
{
	size_t count = comparison->regressions;
	int status = ks_cli_end_session(comparison->after);

	ks_cli_print(cli, output, NULL, result);
	if (count)
		return ks_fail(
			err, -ERANGE,
			"%zu %s of %s rose by more than %g%%; see the rows that are over the "
			"limit",
			count, count == 1 ? "kind" : "kinds", subject, comparison->limit_percent);
	return !status && ks_recording_damage(comparison->before->recording) ? KS_EXIT_DAMAGED
									     : status;
}
