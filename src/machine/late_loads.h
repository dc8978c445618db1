/*
 * late_loads.h - the recorder of format 1 looked at a guest's modules only every 2 s. So in the
 * 2 s before it announced a load, a sample may be in that load or in the one that it displaced.
 *
 * Which one is known only later. Until then a sample is placed in a stand-in for the load, which
 * its guest task shares with no other. Private to machine/, but for the delay.
 */
#pragma once
#include "machine/origin.h"

#define KS_LATE_LOAD_NS (2 * KS_NS_PER_S)
/* So long after a sample, all is known that decides its load. */
#define KS_LATE_LOAD_SETTLED_NS (3 * KS_LATE_LOAD_NS)

static inline bool ks_loads_may_be_late(const struct ks_machines *machines)
{
	return machines->header->format_version == 1;
}

/* The dso in which to place a sample of @origin that fell in @load. */
struct ks_dso *ks_late_load_stand_in(struct ks_machines *machines, struct ks_dso *load,
				     const struct ks_origin *origin);

/* The load that the recording supports for @address in @stand_in; NULL if it supports none. */
struct ks_dso *ks_late_load_decide(const struct ks_dso *stand_in, uint64_t address);
