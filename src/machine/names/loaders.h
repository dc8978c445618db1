/*
 * loaders.h - finding a dso's symbols outside the recording. Private to machine/.
 *
 * A loader runs beside others, so it changes nothing but its own dso and that dso's kernel. It
 * says in the dso's @source and @doubt what came of it.
 */
#pragma once
#include "machine/machine.h"
#include "symbols/search.h"

/* Call these on one thread, before and after a kernel is loaded. */
void ks_prepare_kernel_symbols(struct ks_machines *machines, const struct ks_machine *machine);
void ks_finish_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine);

void ks_load_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine);
/* For any dso but a kernel. */
void ks_load_file_symbols(const struct ks_machines *machines, struct ks_dso *dso);

/* Whether the user named this kernel's symbols. Those then win over the recording's own. */
bool ks_kernel_symbols_given(const struct ks_machines *machines, const struct ks_machine *machine);

/* Whether the recording was made on a machine of this one's name and kernel release. */
bool ks_recorded_here(const struct ks_machines *machines);

/* A search among the files of @dso's machine, with no path yet. Its strings are put in @arena. */
struct ks_search ks_search_for(const struct ks_machines *machines, const struct ks_dso *dso,
			       struct ks_arena *arena);
