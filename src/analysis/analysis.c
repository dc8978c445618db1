#include "analysis/analysis.h"

#include "analysis/exits/exits.h"
#include "analysis/vcpu/vcpu_report.h"

const struct ks_analysis *const ks_analyses[] = {
	&ks_exits_analysis,
	&ks_vcpu_analysis,
	NULL,
};
