/* host_modules.h - notes in the stream the modules that the host loads and removes meanwhile. */
#pragma once
#include "capture/record/companion.h"

struct ks_companion ks_host_module_watch(void);
