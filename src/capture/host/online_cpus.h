/* online_cpus.h - the CPUs that are online now. */
#pragma once
#include "base/vec.h"

/* Appends their numbers, ascending. False if sysfs does not tell. */
bool ks_online_cpus(struct ks_ints *out);
