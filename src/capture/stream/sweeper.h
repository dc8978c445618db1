/* sweeper.h - schedules the sweeps of a live session, which free the tasks that have ended. */
#pragma once
#include "machine/session.h"

/* All zeroes is the initial state. */
struct ks_sweeper {
	uint64_t rounds, due_ns;
};

/* Call this once a round, and ks_sweeper_run() if it returns true. */
bool ks_sweeper_is_due(struct ks_sweeper *sweeper);
void ks_sweeper_run(struct ks_sweeper *sweeper, struct ks_session *session);
