/* build_ids.h - finds the build-id of a dso that was recorded without one. */
#pragma once
#include "machine/machine.h"

/*
 * Looks at the file, or asks the running kernel if the recording was made here; for a guest, looks
 * under --guestmount. Its length is 0 if none was found. What is doubtful becomes a note.
 */
struct ks_build_id ks_dso_find_build_id(struct ks_machines *machines, const struct ks_dso *dso);
