/*
 * late_loads.h - resolves samples in guest modules that a format 1 recording announced late.
 *
 * That recorder polled a guest's modules only every 2 s. A sample in the 2 s before a load was
 * announced may therefore be in that load or in the one that it displaced. Until later events
 * decide, the sample is placed in a stand-in dso, of which each guest task has its own.
 */
#pragma once
#include "machine/model/origin.h"

#define KS_LATE_LOAD_NS (2 * KS_NS_PER_S)
/* This long after a sample, every event that decides its load has been seen. */
#define KS_LATE_LOAD_SETTLED_NS (3 * KS_LATE_LOAD_NS)

static inline bool ks_loads_may_be_late(const struct ks_machines *machines)
{
	return machines->header->format_version == 1;
}

/* Returns the stand-in dso for a sample of @origin that fell in @load. */
struct ks_dso *ks_late_load_stand_in(struct ks_machines *machines, struct ks_dso *load,
				     const struct ks_origin *origin);

/* Returns the load that held @address for @stand_in's samples, or NULL if that is ambiguous. */
struct ks_dso *ks_late_load_decide(const struct ks_dso *stand_in, uint64_t address);
