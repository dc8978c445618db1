/* evidence.h - all that the rules of `why` judge by, beside samples. `record --full` has it too. */
#pragma once
#include "live/record_plan.h"

/* Returns a plan of samples, which come first, and then of every source of evidence. */
struct ks_record_plan ks_evidence_plan(void);
