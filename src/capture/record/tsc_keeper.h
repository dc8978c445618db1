/* tsc_keeper.h - keeps each vCPU's TSC offset in a recording, for `inject --guest-data`. */
#pragma once
#include "capture/record/companion.h"

/* Only x86 shows the offsets, and only in debugfs. Elsewhere it adds nothing. */
struct ks_companion ks_tsc_keeper(void);
