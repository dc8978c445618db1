/* vcpu_reading.h - reads a whole recording for `vcpu report`. */
#pragma once
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/vcpu/vcpu_tracker.h"

/* Initialise it with zeroes. The other members own what @report points to. */
struct ks_vcpu_reading {
	struct ks_vcpu_report report;
	struct ks_vcpu_tracker *tracker;
	struct ks_vcpu_timeline timeline;
	char *selection;
};

/* Unless @interval_ns is 0, the report also shows each vCPU over time. */
KS_MUST_CHECK int ks_vcpu_read(struct ks_vcpu_reading *reading, struct ks_session *session,
			       const struct ks_filter *filter, uint64_t interval_ns,
			       struct ks_error *err);
void ks_vcpu_reading_fini(struct ks_vcpu_reading *reading);
