/* build_ids.h - finds the build-id of a dso that was recorded without one. */
#pragma once
#include "machine/model/machine.h"

/*
 * Reads the file, or asks the running kernel if the recording was made here. For a guest it looks
 * under --guestmount. Returns an empty id if none is found, and adds a note for anything doubtful.
 */
struct ks_build_id ks_dso_find_build_id(struct ks_machines *machines, const struct ks_dso *dso);
