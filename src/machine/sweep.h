/*
 * sweep.h - frees what has ended, for a session that runs for days: threads, processes, VMs, and
 * the files and names that only they had.
 *
 * Whoever has pointers into the machines names them between the beginning and the finish. What has
 * ended survives one sweep in any case, since its last samples and symbols may be yet to come.
 */
#pragma once
#include "machine/machine.h"

struct ks_sweep {
	struct ks_machines *machines;
	struct ks_map kept, running; /* by address; the second is part of the first */
};

static inline struct ks_sweep ks_sweep_begin(struct ks_machines *machines)
{
	return (struct ks_sweep){ .machines = machines };
}

/*
 * Each accepts NULL. Of something that has ended they keep who it was, and not what it had mapped
 * or who ran in it. Only a dso keeps symbols.
 */
void ks_sweep_keep_string(struct ks_sweep *sweep, const char *text);
void ks_sweep_keep_thread(struct ks_sweep *sweep, const struct ks_thread *thread);
void ks_sweep_keep_process(struct ks_sweep *sweep, const struct ks_process *process);
void ks_sweep_keep_machine(struct ks_sweep *sweep, const struct ks_machine *machine);
void ks_sweep_keep_dso(struct ks_sweep *sweep, const struct ks_dso *dso);

/* No struct ks_name outlives this. */
void ks_sweep_finish(struct ks_sweep *sweep);
