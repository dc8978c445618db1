/* chunks.h - applies the chunks that kvmscope adds to a recording: VMs, vCPUs, tasks and names. */
#pragma once
#include "machine/model/machine.h"

/* @ev is an EVENT_UPDATE record. It is ignored unless its chunk describes a machine. */
void ks_machines_apply_chunk(struct ks_machines *machines, const struct ks_event *ev);
