/* unwatched.h - lets the vCPU tracker read a recording that has only the switches that bear on VMs.
 */
#pragma once
#include "analysis/vcpu/vcpu_threads.h"

/* Applies a chunk of watch_chunks.h, and ignores any other. Check @body afterwards. */
void ks_tracker_on_watch_chunk(struct ks_vcpu_tracker *tracker, const struct ks_event *ev,
			       struct ks_cursor *body);
