#include "cli/options/limit.h"

#include <math.h>
#include <stdlib.h>

int ks_parse_fail_over(const char *text, double *percent, struct ks_error *err)
{
	char *end = NULL;

	*percent = text ? strtod(text, &end) : -1;
	if (text && (end == text || end[*end == '%'] || !isfinite(*percent) || *percent < 0))
		return ks_fail(err, -EINVAL, "--fail-over takes a percentage, such as 10, not '%s'",
			       text);
	return 0;
}
