/* file_age.h - whether a file of this machine is still the one that was recorded. */
#pragma once
#include "machine/machine.h"

/* Takes in the body of a CLOCK chunk, or of a WRITTEN chunk. Check @body afterwards. */
void ks_apply_clock(struct ks_machines *machines, struct ks_cursor *body);
void ks_apply_written(struct ks_machines *machines, struct ks_cursor *body);

/* Whether the file at @path is another than @dso's, or was changed after the recording. */
bool ks_changed_since_recording(const struct ks_machines *machines, const struct ks_dso *dso,
				const char *path);
