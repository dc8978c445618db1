/*
 * witness.h - scans samples for what no sideband record says: where each kernel ran, which is
 * evidence for verifying its symbols, and when a vCPU ran a nested guest.
 */
#pragma once
#include "machine/machine.h"

struct ks_witness;

/* Returns NULL if no evidence is wanted and the recording has no events of nested guests. */
struct ks_witness *ks_witness_new(struct ks_machines *machines, bool gathers_evidence);
void ks_witness_free(struct ks_witness *scan);

/* Scans one sample, and returns how many of the next ones the caller may skip. */
unsigned int ks_witness_see(struct ks_witness *scan, const struct ks_event *sample);
