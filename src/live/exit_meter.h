/* exit_meter.h - the running host's exits: the meter of `stat live`. */
#pragma once
#include "analysis/exits/exit_reading.h"
#include "analysis/exits/exits.h"
#include "live/meter.h"

/* All zeroes counts every exit by its reason. */
struct ks_exit_meter_options {
	struct ks_exits_options exits;	  /* a NULL event means "vmexit" */
	struct ks_symbol_options symbols; /* for exits.by_symbol */
	uint64_t max_rows;		  /* of the BPF map; 0 sizes it by the number of CPUs */
	size_t ring_pages;		  /* without BPF */
};

/* With BPF, each read waits for an RCU grace period, which takes some tens of milliseconds. */
extern const struct ks_meter_ops ks_exit_meter;

/*
 * The exits that ended in the latest interval, valid until the next. Each exit is in exactly one
 * interval. The counts below each power of two from 256 ns to 16 s are exact.
 */
const struct ks_exit_reading *ks_exit_meter_latest(const struct ks_meter *meter);

/* For ks_key_name(). They live as long as @meter. */
const struct ks_key_names *ks_exit_meter_names(const struct ks_meter *meter);
