/*
 * kernel_fit.h - puts a recording's evidence before the judge of kernel_judge.h, and acts on its
 * verdict. Private to machine/.
 */
#pragma once
#include "machine/machine.h"

/* perf 7 can write the host's build-id into a guest's mapping, so that one proves nothing. */
bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel);

/* Whether they are of one kernel, wherever each was loaded. */
bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b);

/* The same machine, as it is at the end of the recording if that can be known now. */
struct ks_machine *ks_machine_at_the_end(const struct ks_machines *machines,
					 struct ks_machine *machine);

/* Lends @syms to the machine's kernel, if the evidence is good enough for a file from @origin. */
bool ks_machine_use_if_right(struct ks_machines *machines, struct ks_machine *machine,
			     const struct ks_kallsyms *syms, const char *path,
			     enum ks_file_origin origin);

/*
 * In a pipe or a live session evidence keeps coming. If there is much that is new, this judges the
 * kernel's symbols again. Returns whether its doubt has changed.
 */
bool ks_machine_judge_again(struct ks_machines *machines, struct ks_machine *machine);

/* Of several files that fail, the first is the one to tell of. Takes over @why; returns false. */
bool ks_kernel_refuse(struct ks_kernel *kernel, char *why);
