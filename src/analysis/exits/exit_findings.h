/* exit_findings.h - what stands out among exits. Halts are left out: they cost a guest nothing. */
#pragma once
#include "analysis/exits/exit_lines.h"

void ks_exit_findings(struct ks_result *result, const struct ks_kvm_kind *kind,
		      const struct ks_exit_lines *lines);
