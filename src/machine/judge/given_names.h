/*
 * given_names.h - the names that the recorder took from a file that the user gave it. They are no
 * better than that file, so they are kept apart from true names, with the recorder's verdict.
 * Private to machine/.
 */
#pragma once
#include "machine/machine.h"

/* Takes in a verdict on the file at @path. A refutation withdraws all its names so far. */
void ks_given_names_judge(struct ks_machines *machines, struct ks_kernel *kernel, const char *path,
			  enum ks_verdict verdict);

/* @dso is a kernel or a module. Warns if the name is unchecked, or has been withdrawn. */
const struct ks_symbol *ks_given_names_find(struct ks_machines *machines, struct ks_dso *dso,
					    uint64_t address, bool only_if_proved);
