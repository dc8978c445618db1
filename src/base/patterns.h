/* patterns.h - matching a name against a list of shell patterns. */
#pragma once
#include <fnmatch.h>

#include "base/compiler.h"

/* The list ends early at a NULL, and a @name of NULL matches nothing. @flags go to fnmatch(). */
static inline bool ks_matches_any(const char *name, const char *const *patterns, size_t count,
				  int flags)
{
	for (size_t i = 0; name && i < count && patterns[i]; i++)
		if (!fnmatch(patterns[i], name, flags))
			return true;
	return false;
}

#define KS_MATCHES_ANY(name, array, flags) ks_matches_any(name, array, KS_ARRAY_LEN(array), flags)
