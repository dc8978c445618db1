/* chunks.h - takes in what kvmscope adds to a recording: VMs, vCPUs and names. */
#pragma once
#include "machine/machine.h"

/* @ev is an EVENT_UPDATE record. One that holds no chunk about a machine is ignored. */
void ks_machines_apply_chunk(struct ks_machines *machines, const struct ks_event *ev);
