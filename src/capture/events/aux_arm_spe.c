/* aux_arm_spe.c - Arm's Statistical Profiling Extension. */
#include "capture/events/aux_pmu.h"

/* No hardware's shortest period is longer than this. */
#define SAFE_PERIOD 4096

static void set_defaults(struct ks_event_list *list, struct ks_event_spec *spec)
{
	ks_aux_set_term(list, spec, "ts_enable", 1);
}

static int complete(const struct ks_aux_setup *setup, struct ks_event_spec *spec,
		    struct ks_notes *notes KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	struct perf_event_attr *attr = &spec->attr;

	if (!attr->sample_period)
		attr->sample_period = setup->period;
	if (!attr->sample_period)
		attr->sample_period =
			ks_aux_read(setup->events, spec, "caps/min_interval", 10, SAFE_PERIOD);
	/* KVM turns SPE off while a guest runs, so only the host is ever seen. */
	spec->chose_side = true;
	attr->exclude_guest = true;
	attr->exclude_host = false;
	/* The driver ignores these two. They tell perf what the decoded samples will hold. */
	attr->sample_type |= PERF_SAMPLE_DATA_SRC;
	if (ks_aux_term(setup->events, spec, "pa_enable"))
		attr->sample_type |= PERF_SAMPLE_PHYS_ADDR;
	return 0;
}

/* This is the first version of the layout. Every perf reads it; perf 6.13 writes a second. */
static void describe(const struct ks_aux_setup *setup KS_UNUSED, const struct ks_event_spec *spec,
		     struct ks_buf *out)
{
	ks_buf_u64(out, spec->attr.type);
	ks_buf_u64(out, 0); /* is meant to tell whether the rings are by CPU, but was never set */
}

const struct ks_aux_pmu ks_aux_arm_spe = {
	.name = "arm_spe",
	.info_type = 4,
	.wakeups = 2,
	.head_wraps = true,
	.set_defaults = set_defaults,
	.complete = complete,
	.describe = describe,
};
