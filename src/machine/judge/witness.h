/*
 * witness.h - learns from samples what no record says: where each kernel ran, as evidence for
 * kernel_judge.h, and when a vCPU ran a guest of its guest.
 */
#pragma once
#include "machine/machine.h"

struct ks_witness;

/* NULL if no evidence is wanted, and the recording tells nothing of nested guests. */
struct ks_witness *ks_witness_new(struct ks_machines *machines, bool gathers_evidence);
void ks_witness_free(struct ks_witness *witness);

/* Returns how many of the next samples it can do without. */
unsigned int ks_witness_see(struct ks_witness *witness, const struct ks_event *sample);
