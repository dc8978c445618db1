#include "analysis/analysis.h"

#include "analysis/exits/exits.h"
#include "analysis/io/io_tracker.h"
#include "analysis/memory/memory_tracker.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/why/guest_tasks.h"
#include "analysis/why/seen_vms.h"

const struct ks_analysis *const ks_analyses[] = {
	&ks_exits_analysis,
	&ks_vcpu_analysis,
	&ks_memory_analysis,
	&ks_guest_tasks_analysis,
	&ks_io_analysis,
	&ks_seen_vms_analysis,
	NULL,
};
