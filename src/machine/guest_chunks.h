/* guest_chunks.h - takes in what the recorder read in a guest's RAM. Check @body afterwards. */
#pragma once
#include "machine/machine.h"

void ks_apply_guest_task(struct ks_machines *machines, struct ks_cursor *body);
void ks_apply_guest_mapping(struct ks_machines *machines, struct ks_cursor *body);
void ks_apply_guest_unmapping(struct ks_machines *machines, struct ks_cursor *body);
void ks_apply_guest_state(struct ks_machines *machines, struct ks_cursor *body);
