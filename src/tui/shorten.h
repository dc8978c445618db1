/* shorten.h - cuts a name to a width, so that it can still be told from those around it. */
#pragma once
#include "base/buf.h"

/*
 * Appends @name with a ~ in place of its middle, and returns the buffer's content. If one of
 * @others would then look the same, the part in which they differ takes the place of the end.
 * All names are printable already.
 */
char *ks_shorten(struct ks_buf *out, const char *name, size_t width,
		 const struct ks_strings *others);
