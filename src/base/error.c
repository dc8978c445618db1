#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void ks_error_set(struct ks_error *err, int code, uint64_t offset, const char *fmt, ...)
{
	if (!err)
		return;

	/* The message is built in a copy, because an argument may be the old message. */
	struct ks_error fresh = { .code = code, .offset = offset };
	va_list args;

	va_start(args, fmt);
	vsnprintf(fresh.msg, sizeof(fresh.msg), fmt, args);
	va_end(args);
	*err = fresh;
}

int ks_error_prefix(struct ks_error *err, const char *fmt, ...)
{
	char context[sizeof(err->msg) / 2];
	va_list args;

	va_start(args, fmt);
	vsnprintf(context, sizeof(context), fmt, args);
	va_end(args);
	return ks_fail_at(err, err->code, err->offset, "%s: %s", context, err->msg);
}
