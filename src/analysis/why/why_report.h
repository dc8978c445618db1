/* why_report.h - a diagnosis as a result: that of `why`. */
#pragma once
#include "analysis/why/diagnosis.h"

/* The caller owns the result. It has the first @max_vms, as data and in plain sentences. */
struct ks_result *ks_why_result(const struct ks_diagnosis *diagnosis, size_t max_vms);
