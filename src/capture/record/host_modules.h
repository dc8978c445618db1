/* host_modules.h - the annotator that records the modules that the host loads and removes. */
#pragma once
#include "capture/record/companion.h"

struct ks_companion ks_host_module_watch(void);
