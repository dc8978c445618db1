/* online_cpus.h - follows CPUs that go offline and come back. */
#pragma once
#include "base/vec.h"

/* Appends their numbers, ascending. False if sysfs does not tell. */
bool ks_online_cpus(struct ks_ints *out);

/* A number that changes when any CPU goes or comes, even one that has since come back. */
uint64_t ks_online_cpus_stamp(void);
