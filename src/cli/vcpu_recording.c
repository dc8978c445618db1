#include "cli/vcpu_recording.h"

#include "capture/record/vcpu_companion.h"

static int add_events(struct ks_event_list *events, const void *context KS_UNUSED,
		      struct ks_error *err)
{
	return ks_event_list_add_vcpu(events, err);
}

static int add_companions(struct ks_companions *companions,
			  const struct ks_record_options *options KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_companions_add_vcpu(companions);
	return 0;
}

struct ks_record_plan ks_vcpu_record_plan(struct ks_record_args *args)
{
	args->target.all_cpus |= !args->target.pids.len && !args->target.vms.len;
	return (struct ks_record_plan){ .add_events = add_events,
					.add_companions = add_companions };
}
