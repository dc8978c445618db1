/* online_cpus.h - the CPUs that are online now. */
#pragma once
#include "base/vec.h"

/* Appends their numbers in ascending order. Returns false if sysfs cannot be read. */
bool ks_online_cpus(struct ks_ints *out);
