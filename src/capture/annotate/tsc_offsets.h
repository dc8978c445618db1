/* tsc_offsets.h - the annotator that records clock marks and vCPUs' TSC offsets, for `inject`. */
#pragma once
#include "capture/record/annotator.h"

/* Only x86 shows the offsets, and only in debugfs. */
struct ks_annotator ks_tsc_annotator(void);
