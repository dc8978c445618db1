/* tsc_keeper.h - the annotator that records clock marks and vCPUs' TSC offsets, for `inject`. */
#pragma once
#include "capture/record/companion.h"

/* Only x86 shows the offsets, and only in debugfs. */
struct ks_companion ks_tsc_keeper(void);
