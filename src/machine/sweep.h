/*
 * sweep.h - a mark-and-sweep collector for sessions that run for days. It frees the threads,
 * processes and VMs that have ended, and the files and names that only they used.
 *
 * Observers mark what they point to between ks_sweep_begin() and ks_sweep_finish(). Whatever has
 * ended survives one sweep in any case, since its last samples and symbols may be yet to come.
 *
 * Only a live session may be swept. Other sessions follow JIT compilers, whose code is not marked.
 */
#pragma once
#include "machine/model/machine.h"

struct ks_sweep {
	struct ks_machines *machines;
	struct ks_map kept, running; /* sets of addresses; @running is a subset of @kept */
};

static inline struct ks_sweep ks_sweep_begin(struct ks_machines *machines)
{
	return (struct ks_sweep){ .machines = machines };
}

/*
 * Each of these accepts NULL. An object that has ended keeps its identity, but not its mappings or
 * tasks. Symbols are kept only by marking their dso.
 */
void ks_sweep_keep_string(struct ks_sweep *sweep, const char *text);
void ks_sweep_keep_thread(struct ks_sweep *sweep, const struct ks_thread *thread);
void ks_sweep_keep_process(struct ks_sweep *sweep, const struct ks_process *process);
void ks_sweep_keep_machine(struct ks_sweep *sweep, const struct ks_machine *machine);
void ks_sweep_keep_dso(struct ks_sweep *sweep, const struct ks_dso *dso);

/* Frees what is neither running nor marked. Every struct ks_name becomes invalid. */
void ks_sweep_finish(struct ks_sweep *sweep);
