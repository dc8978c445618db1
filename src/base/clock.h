/* clock.h - reads a system clock in nanoseconds. */
#pragma once
#include <time.h>

#include "base/compiler.h"

static inline uint64_t ks_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * KS_NS_PER_S + (uint64_t)now.tv_nsec;
}
