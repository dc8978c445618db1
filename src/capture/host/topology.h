/* topology.h - the header features that say how the running host's CPUs and memory are laid out. */
#pragma once
#include "base/buf.h"

/* Appends CPU_TOPOLOGY, for as many CPUs as the NRCPUS feature says are available. */
void ks_cpu_topology_encode(struct ks_buf *out, uint32_t cpu_count);

/* Appends NUMA_TOPOLOGY; nothing if the kernel was built without NUMA. */
void ks_numa_topology_encode(struct ks_buf *out);

/* Reads an id such as "core_id" of a CPU; -1 if the kernel gives none. */
int32_t ks_topology_id(int32_t cpu, const char *file);

/* A kernel without NUMA has only node 0. */
int32_t ks_node_of_cpu(int32_t cpu);

/* One more than the highest number that a CPU here can have. */
uint32_t ks_possible_cpu_count(void);
