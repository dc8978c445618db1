/* topology.h - the header features that say how the running host's CPUs and memory are laid out. */
#pragma once
#include "base/buf.h"

/* Appends CPU_TOPOLOGY, for as many CPUs as the NRCPUS feature says are available. */
void ks_cpu_topology_encode(struct ks_buf *out, uint32_t cpu_count);

/* Appends NUMA_TOPOLOGY; nothing if the kernel was built without NUMA. */
void ks_numa_topology_encode(struct ks_buf *out);

/* One more than the highest number that a CPU here can have. */
uint32_t ks_possible_cpu_count(void);
