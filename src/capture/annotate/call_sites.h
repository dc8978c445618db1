/* call_sites.h - the annotator that records the names of the slab allocator's callers. */
#pragma once
#include "capture/record/annotator.h"

/* A call site is a field of the tracepoint, so the names kept for every sample do not cover it. */
struct ks_annotator ks_call_site_annotator(void);
