/*
 * names.h - gives places their function names. A dso's symbols are loaded when it is first asked
 * about, and only if something shows that they belong to it. What goes wrong becomes a note.
 */
#pragma once
#include "machine/origin.h"

struct ks_name {
	const char *symbol; /* NULL if unknown; lives as long as the machines */
	const char *dso;    /* likewise */
	uint64_t start;	    /* of the function, counted as the place's address is */
	uint32_t size;
	const char *linkage; /* @symbol before demangling */
};

struct ks_name ks_place_name(struct ks_machines *machines, struct ks_place place);

/* Whether ks_place_name() would have to load symbols for @place; if so, those of which dso. */
struct ks_dso *ks_place_needs_loading(struct ks_machines *machines, struct ks_place place);

/* Loads the symbols of these distinct dsos side by side, in place of one by one later. */
void ks_dsos_load(struct ks_machines *machines, struct ks_dso **dsos, size_t count);

/* What the options name for the host's kernel or the guests'. Each file is read only once. */
const struct ks_given_files *ks_machines_given_files(struct ks_machines *machines, bool of_host);

/* Gives a machine the symbols that its running kernel has shown, unjudged. It takes them over. */
void ks_machine_adopt_symbols(struct ks_machine *machine, struct ks_kallsyms *symbols,
			      const char *source);
