/* vcpu_findings.h - what stands out in a budget, in plain sentences. */
#pragma once
#include "analysis/vcpu/vcpu_summary.h"

/* Adds the findings that cost a vCPU the largest share of its time, if anything stands out. */
void ks_vcpu_findings(struct ks_vcpu_summary *summary, struct ks_result *result);
