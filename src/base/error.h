/* error.h - why a call failed, and where in the input. */
#pragma once
#include <errno.h>

#include "base/compiler.h"

#define KS_NO_OFFSET UINT64_MAX

/* An error lives in the caller's frame, so failing allocates nothing and cannot leak. */
struct ks_error {
	/* -EBADMSG: damaged input; -ENOTSUP: valid, unsupported; -EINVAL: wrong usage. */
	int code;
	uint64_t offset; /* byte in the file, or KS_NO_OFFSET */
	char msg[600];	 /* "cause; next step", lower case, no full stop; cut short to fit */
};

KS_COLD KS_PRINTF(4, 5) void ks_error_set(struct ks_error *err, int code, uint64_t offset,
					  const char *fmt, ...);

/* These macros fill @err, which may be NULL, and yield @code, so failing takes one statement. */
#define ks_fail_at(err, code, offset, ...)                                                         \
	({                                                                                         \
		int code_ = (code);                                                                \
		ks_error_set(err, code_, offset, __VA_ARGS__);                                     \
		code_ < 0 ? code_ : -EIO;                                                          \
	})
#define ks_fail(err, code, ...) ks_fail_at(err, code, KS_NO_OFFSET, __VA_ARGS__)

/* Returns errno as an error code. The kernel's EINVAL is no usage error, so it becomes -EIO. */
static inline int ks_errno(void)
{
	int code = errno;

	return code > 0 && code != EINVAL ? -code : -EIO;
}

/* Puts "CONTEXT: " before the message, and returns the error's code. */
KS_COLD KS_PRINTF(2, 3) int ks_error_prefix(struct ks_error *err, const char *fmt, ...);

/* Returns from the calling function if @call fails. */
#define KS_TRY(call)                                                                               \
	do {                                                                                       \
		int try_ = (call);                                                                 \
		if (KS_UNLIKELY(try_ < 0))                                                         \
			return try_;                                                               \
	} while (0)
