/*
 * candidates.h - decides whether a candidate file of symbols is used for a machine's kernel. It
 * verifies the file against the recording's evidence, and words the warnings.
 */
#pragma once
#include "machine/model/machine.h"

/* Whether the kernel's build-id can be trusted. perf 7 can write the host's into a guest's MMAP. */
bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel);

/* Whether two tables are of the same kernel build, wherever each was loaded. */
bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b);

/* Returns @machine's state at the end of the recording if that is known, and else @machine. */
struct ks_machine *ks_machine_at_the_end(const struct ks_machines *machines,
					 struct ks_machine *machine);

/* Makes the kernel borrow @syms, if the evidence is good enough for a file from @origin. */
bool ks_machine_try_symbols(struct ks_machines *machines, struct ks_machine *machine,
			    const struct ks_kallsyms *syms, const char *path,
			    enum ks_file_origin origin);

/*
 * Verifies the kernel's symbols again if much new evidence has come, as it does in a pipe or a live
 * session. Returns whether the kernel's @doubt has changed.
 */
bool ks_machine_reverify(struct ks_machines *machines, struct ks_machine *machine);

/* Names @dso in a message: "libc.so.6", "the host's kernel". The caller frees the result. */
char *ks_dso_describe(struct ks_machines *machines, const struct ks_dso *dso);

/* Keeps @why as the kernel's @doubt, unless it has one. Takes over @why, and returns false. */
bool ks_kernel_reject(struct ks_kernel *kernel, char *why);
