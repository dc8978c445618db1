/* numa.h - which NUMA node each CPU of the recorded machine belongs to. */
#pragma once
#include "perfdata/format/header.h"

/* Fills @nodes by CPU, with -1 where a CPU has no node. It stays empty without NUMA_TOPOLOGY. */
void ks_numa_nodes_of_cpus(const struct ks_header *header, struct ks_ints *nodes);
