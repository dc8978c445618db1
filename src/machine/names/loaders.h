/*
 * loaders.h - finds a dso's symbols outside the recording.
 *
 * Loaders run in parallel, so each changes only its own dso and that dso's kernel. A loader reports
 * its outcome in the dso's @source and @doubt.
 */
#pragma once
#include "machine/model/machine.h"
#include "symbols/search.h"

/* Applies a kernel's module list and warnings. Call it on one thread, after the loaders end. */
void ks_finish_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine);

void ks_load_kernel_symbols(struct ks_machines *machines, struct ks_machine *machine);
/* Loads the symbols of any dso but a kernel. */
void ks_load_file_symbols(const struct ks_machines *machines, struct ks_dso *dso);

/* Opens a program or library by the same rules, for unwinding. Or it notes why not, and gives NULL.
 */
struct ks_elf *ks_open_program(struct ks_machines *machines, struct ks_dso *dso);

/* Whether the recording has this machine's host name and kernel release. */
bool ks_recorded_here(const struct ks_machines *machines);

/* Whether the file at @path is not @dso's inode, or has changed since the recording. */
bool ks_changed_since_recording(const struct ks_machines *machines, const struct ks_dso *dso,
				const char *path);

/* Sets up a search of the files of @dso's machine, with no path yet. Its strings go in @arena. */
struct ks_search ks_search_for(const struct ks_machines *machines, const struct ks_dso *dso,
			       struct ks_arena *arena);
