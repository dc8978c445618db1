/*
 * names.h - resolves places to function names. A dso's symbols are loaded on first use, and only if
 * there is evidence that they belong to it. Any problem becomes a note.
 */
#pragma once
#include "machine/model/origin.h"

struct ks_name ks_place_name(struct ks_machines *machines, struct ks_place place);

/* Returns the dso whose symbols ks_place_name() would have to load for @place, or NULL. */
struct ks_dso *ks_place_needs_loading(struct ks_machines *machines, struct ks_place place);

/* Whether @dso may get more names when the scan of a folder ends. Only a live session's can. */
bool ks_dso_awaits_scan(const struct ks_machines *machines, const struct ks_dso *dso);

/* Loads the symbols of these distinct dsos in parallel, instead of one by one on first use. */
void ks_dsos_load(struct ks_machines *machines, struct ks_dso **dsos, size_t count);

/* Gives a machine the symbols read from its running kernel, unverified. Takes over @symbols. */
void ks_machine_adopt_symbols(struct ks_machine *machine, struct ks_kallsyms *symbols,
			      const char *source);
