#include "live/record_plan.h"

#include "capture/annotate/host_modules.h"
#include "capture/annotate/tsc_offsets.h"
#include "capture/annotate/vcpu_scheduling.h"
#include "capture/guests/guest_annotator.h"
#include "capture/guests/off_cpu_annotator.h"
#include "live/live.h"

static int add_vcpu_events(struct ks_event_list *events, const void *context KS_UNUSED,
			   struct ks_error *err)
{
	return ks_event_list_add_vcpu(events, err);
}

static int add_vcpu_annotators(struct ks_annotators *annotators,
			       const struct ks_record_options *options KS_UNUSED,
			       const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	ks_annotators_add_vcpu(annotators);
	return 0;
}

struct ks_record_plan ks_vcpu_time_plan(void)
{
	return (struct ks_record_plan){ .add_events = add_vcpu_events,
					.add_annotators = add_vcpu_annotators };
}

static int list_events(struct ks_event_list *events, const struct ks_record_plan *plan,
		       struct ks_error *err)
{
	if (plan->add_events)
		KS_TRY(plan->add_events(events, plan->context, err));
	KS_TRY(ks_event_list_parse_all(events, &plan->events, err));
	if (!events->specs.len)
		ks_event_list_add_default(events);
	if (plan->add_last_events)
		KS_TRY(plan->add_last_events(events, plan->context, err));
	return ks_event_list_limit(events, &plan->scope, err);
}

int ks_meter_open_recorder(struct ks_meter *meter, const struct ks_record_plan *plan,
			   struct ks_error *err)
{
	static char *const no_arguments[] = { NULL };
	struct ks_live *live = meter->live;
	struct ks_record_options options = plan->options;
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_annotators) annotators = { 0 };

	options.vms = &live->vms;
	/* A meter that can sum in the kernel gets here only if BPF has failed. */
	options.tries_bpf = !live->no_bpf && !meter->ops->open_bpf;
	options.argv = options.argv ?: no_arguments;
	events.takes_traces = plan->writes_file;
	KS_TRY(list_events(&events, plan, err));
	if (plan->writes_file)
		KS_VEC_PUSH(&annotators, ks_tsc_annotator());
	if (plan->add_annotators)
		KS_TRY(plan->add_annotators(&annotators, &options, plan->context, err));
	if (!options.content.no_code) {
		KS_VEC_PUSH(&annotators, ks_host_module_annotator());
		if (plan->off_cpu)
			KS_VEC_PUSH(&annotators, ks_off_cpu_annotator(plan->off_cpu));
		ks_annotators_add_guests(&annotators);
	}
	KS_TRY(ks_recorder_open(&options, &events, &annotators, live->notes, &meter->recorder,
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
