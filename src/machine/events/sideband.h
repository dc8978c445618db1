/* sideband.h - keeps the machines up to date from the records that are not samples. */
#pragma once
#include "machine/model/machine.h"

/* Applies the build-ids in the recording's header. Call it before any event. */
void ks_machines_apply_header(struct ks_machines *machines);

/* Events must come in time order. Those that describe no machine are ignored. */
void ks_machines_apply(struct ks_machines *machines, const struct ks_event *ev);
