/* tsc_keeper.h - keeps what `inject --guest-data` needs: clock marks, and vCPUs' TSC offsets. */
#pragma once
#include "capture/record/companion.h"

/* Only x86 shows the offsets, and only in debugfs. */
struct ks_companion ks_tsc_keeper(void);
