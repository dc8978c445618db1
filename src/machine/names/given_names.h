/*
 * given_names.h - names that the recorder copied from a user's file. That file may be stale, so
 * they are kept apart from names read from the kernel itself, together with the recorder's verdict.
 */
#pragma once
#include "machine/model/machine.h"

/* Records a verdict on the file at @path. KS_REFUTED withdraws all names taken from it so far. */
void ks_given_names_set_verdict(struct ks_machines *machines, struct ks_kernel *kernel,
				const char *path, enum ks_verdict verdict);

/* Looks up @address in a kernel or a module. Warns if the name is unchecked or was withdrawn. */
const struct ks_symbol *ks_given_names_find(struct ks_machines *machines, struct ks_dso *dso,
					    uint64_t address, bool only_if_proved);
