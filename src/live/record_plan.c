#include "live/record_plan.h"

#include "capture/guests/guest_annotator.h"
#include "capture/record/host_modules.h"
#include "capture/record/tsc_keeper.h"
#include "capture/record/vcpu_companion.h"
#include "live/live.h"

static int add_vcpu_events(struct ks_event_list *events, const void *context KS_UNUSED,
			   struct ks_error *err)
{
	return ks_event_list_add_vcpu(events, err);
}

static int add_vcpu_companions(struct ks_companions *companions,
			       const struct ks_record_options *options KS_UNUSED,
			       const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_companions_add_vcpu(companions);
	return 0;
}

struct ks_record_plan ks_vcpu_time_plan(void)
{
	return (struct ks_record_plan){ .add_events = add_vcpu_events,
					.add_companions = add_vcpu_companions };
}

static int list_events(struct ks_event_list *events, const struct ks_record_plan *plan,
		       struct ks_error *err)
{
	if (plan->add_events)
		KS_TRY(plan->add_events(events, plan->context, err));
	KS_VEC_FOR_EACH(text, &plan->events)
		KS_TRY(ks_event_list_parse(events, *text, err));
	if (!events->specs.len)
		ks_event_list_add_default(events);
	return plan->add_last_events ? plan->add_last_events(events, plan->context, err) : 0;
}

int ks_meter_open_recorder(struct ks_meter *meter, const struct ks_record_plan *plan,
			   struct ks_error *err)
{
	static char *const no_arguments[] = { NULL };
	struct ks_live *live = meter->live;
	struct ks_record_options options = plan->options;
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_companions) companions = { 0 };

	options.vms = &live->vms;
	options.argv = options.argv ?: no_arguments;
	KS_TRY(list_events(&events, plan, err));
	if (plan->writes_file)
		KS_VEC_PUSH(&companions, ks_tsc_keeper());
	if (plan->add_companions)
		KS_TRY(plan->add_companions(&companions, &options, plan->context, err));
	if (!options.content.no_code) {
		KS_VEC_PUSH(&companions, ks_host_module_watch());
		ks_guest_watch_add(&companions);
	}
	KS_TRY(ks_recorder_open(&options, &events, &companions, live->notes, &meter->recorder,
				err));
	ks_target_note_absent_cpus(ks_recorder_target(meter->recorder), &options.target,
				   live->notes);
	return 0;
}

static int open_events(struct ks_meter *meter, struct ks_error *err)
{
	return ks_meter_open_recorder(meter, meter->options, err);
}

const struct ks_meter_ops ks_recorder_meter = { .open_events = open_events };
