/* sweeper.h - schedules the sweeps of a live session, which free the tasks that have ended. */
#pragma once
#include "machine/sweep.h"

/* All zeroes is the initial state. */
struct ks_sweeper {
	uint64_t rounds, due_ns;
	uint64_t began_cpu_ns;
};

/* Call this once a round. */
bool ks_sweeper_is_due(struct ks_sweeper *sweeper);

/* These wrap ks_sweep_begin() and ks_sweep_finish(), and ask the host which threads are gone. */
struct ks_sweep ks_sweeper_begin(struct ks_sweeper *sweeper, struct ks_machines *machines);
void ks_sweeper_finish(struct ks_sweeper *sweeper, struct ks_sweep *sweep);
