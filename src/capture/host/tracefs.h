/* tracefs.h - the running kernel's tracepoints. tracefs need not be mounted. */
#pragma once
#include "base/alloc.h"
#include "base/buf.h"
#include "base/error.h"

/*
 * Reads SYSTEM/NAME/format into *out, which the caller frees. Fails with -ENOENT if tracefs is
 * there but this tracepoint is not.
 */
KS_MUST_CHECK int ks_tracefs_format(const char *system, const char *name, char **out,
				    struct ks_error *err);

/* Appends "SYSTEM:NAME" for each tracepoint that the shell patterns match. Fails if none does. */
KS_MUST_CHECK int ks_tracefs_match(const char *systems, const char *names, struct ks_arena *arena,
				   struct ks_strings *out, struct ks_error *err);

struct ks_format_text;

/* Appends the TRACING_DATA feature that describes these formats on this kernel. */
void ks_tracefs_encode(struct ks_buf *out, const struct ks_format_text *formats, size_t count);
