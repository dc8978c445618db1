/* demangle.h - C++ and Rust names as their authors wrote them. */
#pragma once
#include "base/buf.h"

static inline bool ks_may_be_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

/*
 * Returns the readable form of @name, held in @out: without parameters, as perf shows it, and
 * with any "@plt" or "@@VERSION" kept. NULL if @name is not mangled, or would grow beyond reason.
 */
const char *ks_demangle(const char *name, struct ks_buf *out);
