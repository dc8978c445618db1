/* demangle.h - demangles C++ and Rust names. */
#pragma once
#include "base/buf.h"

static inline bool ks_may_be_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

/*
 * Returns the demangled @name, stored in @out. As in perf it has no parameters, and keeps any
 * "@plt" or "@@VERSION". Returns NULL if @name is not mangled, or the result would be too long.
 */
const char *ks_demangle(const char *name, struct ks_buf *out);
