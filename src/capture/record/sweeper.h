/* sweeper.h - when a live session is swept, and what the running host says has ended. */
#pragma once
#include "machine/sweep.h"

/* All zeroes is a new one. */
struct ks_sweeper {
	uint64_t rounds, due_ns;
	uint64_t began_cpu_ns;
};

/* Call it once a round. */
bool ks_sweeper_is_due(struct ks_sweeper *sweeper);

/* As ks_sweep_begin() and ks_sweep_finish(). */
struct ks_sweep ks_sweeper_begin(struct ks_sweeper *sweeper, struct ks_machines *machines);
void ks_sweeper_finish(struct ks_sweeper *sweeper, struct ks_sweep *sweep);
