#include "analysis/vcpu/vcpu_reading.h"

int ks_vcpu_read(struct ks_vcpu_reading *reading, struct ks_session *session,
		 const struct ks_filter *filter, uint64_t interval_ns, struct ks_error *err)
{
	struct ks_vcpu_timeline *timeline = &reading->timeline;

	timeline->interval_ns = interval_ns;
	timeline->first_sample_ns = session->header->first_sample_ns;
	KS_TRY(ks_vcpu_tracker_new(session, filter, &reading->tracker, err));
	if (interval_ns)
		ks_vcpu_tracker_set_sink(
			reading->tracker,
			(struct ks_vcpu_sink){ ks_vcpu_timeline_take, .context = timeline });
	timeline->budget = ks_vcpu_tracker_budget(reading->tracker);
	ks_session_observe(session, ks_vcpu_tracker_observer(reading->tracker));
	ks_session_run(session);
	ks_vcpu_tracker_finish(reading->tracker);
	if (timeline->overflowed)
		return ks_fail(
			err, -E2BIG,
			"the vCPUs have over a million intervals of that length; give a longer "
			"--interval, or a shorter --time");
	ks_vcpu_explain_emptiness(timeline->budget, session->notes);
	reading->selection = ks_filter_describe(filter);
	reading->report = (struct ks_vcpu_report){ timeline->budget, interval_ns ? timeline : NULL,
						   .selection = reading->selection };
	return 0;
}

void ks_vcpu_reading_fini(struct ks_vcpu_reading *reading)
{
	free(reading->selection);
	ks_vcpu_timeline_fini(&reading->timeline);
	ks_vcpu_tracker_free(reading->tracker);
}
