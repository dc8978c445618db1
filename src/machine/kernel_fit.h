/* kernel_fit.h - checks that symbols are those of a recorded kernel. Private to machine/. */
#pragma once
#include "machine/machine.h"

enum ks_fit { KS_FIT_UNKNOWN, KS_FIT_SAME, KS_FIT_DIFFERENT };

/* perf 7 can write the host's build-id into a guest's mapping, so that one proves nothing. */
bool ks_kernel_has_own_id(const struct ks_machines *machines, const struct ks_kernel *kernel);

enum ks_fit ks_kernel_compare_ids(const struct ks_machines *machines,
				  const struct ks_kernel *kernel, const struct ks_build_id *found);
enum ks_fit ks_kernel_compare_sizes(const struct ks_kernel *kernel, const struct ks_kallsyms *syms);

/* Whether they are of one kernel, wherever each was loaded. */
bool ks_kallsyms_same_layout(const struct ks_kallsyms *a, const struct ks_kallsyms *b);

/* Lends @syms to the kernel, unless they are shown to be another's. */
bool ks_kernel_use_if_right(const struct ks_machines *machines, struct ks_kernel *kernel,
			    const struct ks_kallsyms *syms, const char *path,
			    bool trust_description);

/* Of several files that fail, the first is the one to tell of. Takes over @why; returns false. */
bool ks_kernel_refuse(struct ks_kernel *kernel, char *why);
