/* device_chunks.h - applies the descriptions of guests' devices to their machines. */
#pragma once
#include "machine/model/machine.h"

void ks_machines_apply_devices(struct ks_machines *machines, struct ks_cursor *body);
void ks_machines_apply_device(struct ks_machines *machines, struct ks_cursor *body);
void ks_machines_apply_device_range(struct ks_machines *machines, struct ks_cursor *body);
