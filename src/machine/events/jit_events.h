/*
 * jit_events.h - the records that tell of JIT compilers. A compiler maps its jitdump file only so
 * that a recording gets the path. That mapping is called the marker.
 */
#pragma once
#include "machine/model/machine.h"

/*
 * Takes each @mapping that @ev makes in @process of the host. Returns true if it is one function
 * from `inject --jit`, which the caller must then keep out of the process's own mappings.
 */
bool ks_jit_take_mmap(struct ks_machines *machines, struct ks_process *process,
		      const struct ks_event *ev, const struct ks_mapping *mapping);

void ks_jit_take_time_conv(struct ks_machines *machines, const struct ks_event *ev);

/* After the last event, warns of files that were read before their writers had finished. */
void ks_jit_note_unfinished(const struct ks_machines *machines);
