/* sample_stack.h - the whole stack of a sample, with the frames that its stack dump leads to. */
#pragma once
#include "machine/model/origin.h"
#include "perfdata/format/stack_dump.h"

/* A guest's sample has the registers of the VMM, unless perf took it inside that guest. */
static inline bool ks_sample_needs_unwinding(const struct ks_event *sample)
{
	return ks_attr_dumps_stacks(sample->attr) &&
	       (sample->attr->from_guest ||
		ks_event_cpumode(sample) < PERF_RECORD_MISC_GUEST_KERNEL);
}

/* Works like ks_origin_stack(), and also unwinds what --call-graph dwarf has recorded. */
size_t ks_sample_stack(struct ks_machines *machines, const struct ks_origin *origin,
		       const struct ks_event *sample, struct ks_frame *frames, size_t room,
		       enum ks_stack_end *end);
