#include "live/evidence.h"

#include "capture/annotate/memory_log.h"
#include "capture/annotate/vcpu_scheduling.h"
#include "capture/guests/device_log.h"
#include "capture/guests/pressure_log.h"

/* A source of evidence is one row. Either member may be NULL. */
static const struct {
	int (*add_events)(struct ks_event_list *events, struct ks_error *err);
	void (*add_annotators)(struct ks_annotators *annotators);
} sources[] = {
	{ ks_event_list_add_vcpu, ks_annotators_add_vcpu },
	{ NULL, ks_annotators_add_memory },
	{ NULL, ks_annotators_add_pressure },
	{ NULL, ks_annotators_add_devices },
};

/* -c and -g are meant for the samples. Every other event is needed, and none needs a stack. */
static int add_events(struct ks_event_list *events, const void *context KS_UNUSED,
		      struct ks_error *err)
{
	size_t chosen = events->specs.len;

	for (size_t i = 0; i < KS_ARRAY_LEN(sources); i++)
		if (sources[i].add_events)
			KS_TRY(sources[i].add_events(events, err));
	for (size_t i = chosen; i < events->specs.len; i++) {
		events->specs.items[i].attr.sample_period = 1;
		events->specs.items[i].no_call_chains = true;
	}
	return 0;
}

static int add_annotators(struct ks_annotators *annotators,
			  const struct ks_record_options *options KS_UNUSED,
			  const void *context KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(sources); i++)
		if (sources[i].add_annotators)
			sources[i].add_annotators(annotators);
	return 0;
}

struct ks_record_plan ks_evidence_plan(void)
{
	return (struct ks_record_plan){ .add_last_events = add_events,
					.add_annotators = add_annotators };
}
