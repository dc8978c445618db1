/* host_modules.h - the annotator that records the modules that the host loads and removes. */
#pragma once
#include "capture/record/annotator.h"

struct ks_annotator ks_host_module_annotator(void);
