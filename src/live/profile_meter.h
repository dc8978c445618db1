/* profile_meter.h - samples of what guests and host run, interval by interval: `top`'s meter. */
#pragma once
#include "analysis/report/live_profile.h"
#include "live/record_plan.h"

/* A quarter of record's rate, because top is left running and each sample costs a guest an exit. */
#define KS_LIVE_PROFILE_HZ 1000

struct ks_profile_meter_options {
	struct ks_record_plan plan;
	struct ks_report_options report; /* has passed ks_report_check() */
};

extern const struct ks_meter_ops ks_profile_meter;
