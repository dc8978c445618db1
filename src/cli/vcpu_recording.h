/* vcpu_recording.h - how the vcpu commands set up a recorder. */
#pragma once
#include "cli/recording.h"

/* Also makes @args cover the whole host unless they name VMs: a command only sets the duration. */
static inline struct ks_record_plan ks_vcpu_record_plan(struct ks_record_args *args)
{
	args->target.all_cpus |= !args->target.pids.len && !args->target.vms.len;
	return ks_vcpu_time_plan();
}
