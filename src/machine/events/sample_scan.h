/*
 * sample_scan.h - scans samples for what no sideband record says: where each kernel ran, which is
 * evidence for verifying its symbols, and when a vCPU ran a nested guest.
 */
#pragma once
#include "machine/model/machine.h"

struct ks_sample_scan;

/* Returns NULL if no evidence is wanted and the recording has no events of nested guests. */
struct ks_sample_scan *ks_sample_scan_new(struct ks_machines *machines, bool gathers_evidence);
void ks_sample_scan_free(struct ks_sample_scan *scan);

/* Scans one sample, and returns how many of the next ones the caller may skip. */
unsigned int ks_sample_scan_add(struct ks_sample_scan *scan, const struct ks_event *sample);
