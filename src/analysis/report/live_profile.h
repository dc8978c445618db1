/* live_profile.h - the profile of a live session, interval by interval, in bounded memory. */
#pragma once
#include "analysis/report/report.h"

struct ks_live_profile;

/*
 * @session and @filter must outlive the profile. @options have passed ks_report_check(). Totals
 * take memory for each VM and place that was ever sampled, up to a limit.
 */
struct ks_live_profile *ks_live_profile_new(struct ks_session *session,
					    const struct ks_filter *filter,
					    const struct ks_report_options *options,
					    bool with_totals);
void ks_live_profile_free(struct ks_live_profile *live);

struct ks_observer ks_live_profile_observer(struct ks_live_profile *live);

/* The first makes results cover the interval just ended; the second, all intervals. */
void ks_live_profile_end_interval(struct ks_live_profile *live);
void ks_live_profile_show_totals(struct ks_live_profile *live);

/* Whether the current result would have no samples. */
bool ks_live_profile_is_empty(const struct ks_live_profile *live);

/* The caller owns the result. */
struct ks_result *ks_live_profile_result(const struct ks_live_profile *live, struct ks_scope scope);
