/*
 * inject_jit.h - `inject --jit`: turns each jitdump file into one ELF image, and each of its loads
 * and moves into a mapping of a part of that image.
 */
#pragma once
#include "analysis/inject/inject_ids.h"

struct ks_jit_injector;

/*
 * The images go into @folder. New records are appended to @out whenever the machines move on; the
 * caller writes them before the current event. All arguments must outlive the result.
 */
struct ks_jit_injector *ks_jit_injector_new(struct ks_machines *machines,
					    struct ks_id_injector *ids, const char *folder,
					    struct ks_buf *out);
/* Removes the images that it has created, unless ks_jit_injector_finish() was called. */
void ks_jit_injector_free(struct ks_jit_injector *jit);
KS_DEFINE_AUTO(ks_jit_injector)

/* Takes each event after the machines. Returns 1 if it is to be copied, 0 if not, or an error. */
KS_MUST_CHECK int ks_jit_injector_take(struct ks_jit_injector *jit, const struct ks_event *ev,
				       struct ks_error *err);

/* Call this once the output is complete. */
void ks_jit_injector_finish(struct ks_jit_injector *jit);
