#include "capture/stream/sweeper.h"

#include <malloc.h>
#include <signal.h>

#include "base/clock.h"
#include "machine/sweep.h"

/* Sweeps are far enough apart for the last records of an ended task to arrive in between. */
#define MIN_ROUNDS 5
#define MIN_PAUSE_NS (2 * KS_NS_PER_S)
/* A sweep's cost grows with the host's tasks. This holds it to half a percent of a CPU. */
#define PAUSE_PER_COST 200

bool ks_sweeper_is_due(struct ks_sweeper *sweeper)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	sweeper->due_ns = sweeper->due_ns ?: now_ns + MIN_PAUSE_NS;
	return ++sweeper->rounds >= MIN_ROUNDS && now_ns >= sweeper->due_ns;
}

/* Signal 0 only tests whether the thread exists. */
static bool is_gone(const struct ks_thread *thread)
{
	return thread->tid > 0 && tgkill(thread->process->pid, thread->tid, 0) && errno == ESRCH;
}

void ks_sweeper_run(struct ks_sweeper *sweeper, struct ks_session *session)
{
	struct ks_machines *machines = session->machines;
	uint64_t began_cpu_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);

	/* An EXIT record can be lost, and none comes for a VM that is named but not recorded. */
	KS_MAP_FOR_EACH(slot, &machines->host->threads) {
		struct ks_thread *thread = slot->value;

		if (!thread->exited && is_gone(thread))
			ks_machines_end_thread(machines, thread);
	}

	struct ks_sweep sweep = ks_sweep_begin(machines);

	ks_session_mark(session, &sweep);
	ks_sweep_finish(&sweep);
	malloc_trim(0);

	uint64_t cost_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_cpu_ns;

	sweeper->rounds = 0;
	sweeper->due_ns =
		ks_clock_ns(CLOCK_MONOTONIC) + KS_MAX(MIN_PAUSE_NS, PAUSE_PER_COST * cost_ns);
}
