/* series_options.h - the options that make a recorder write several files, or keep a window. */
#pragma once
#include "cli/options/options.h"
#include "live/flight_recorder.h"

struct ks_series_args {
	/* The flight recorder. 0 stands for a default. */
	uint64_t keep_ns, keep_bytes, pause_ns;
	struct ks_trigger_limits limits;
	bool overwrite;

	/* --switch-output. A condition of 0 is never met. */
	bool switches;
	uint64_t switch_bytes, switch_ns;
	uint64_t max_files;
	bool has_timestamp;
};

/* These fill a struct ks_series_args. */
extern const struct ks_option ks_flight_options[]; /* --keep and those that go with it */
extern const struct ks_option ks_series_options[]; /* those, and perf's */

static inline bool ks_series_keeps_window(const struct ks_series_args *args)
{
	return args->keep_ns || args->overwrite;
}

/* Whether the files are named OUTPUT.TIMESTAMP. */
static inline bool ks_series_has_timestamps(const struct ks_series_args *args)
{
	return args->keep_ns || args->switches || args->has_timestamp;
}

/* Refuses options that contradict each other, or that would have no effect. */
KS_MUST_CHECK int ks_series_check(const struct ks_series_args *args, struct ks_error *err);

/* Fills in the defaults. @ring_bytes is what -m asks for on all CPUs together, or 0. */
struct ks_flight_options ks_series_flight_options(const struct ks_series_args *args,
						  uint64_t ring_bytes);
