/* report.h - a profile as a table for each event: the analysis behind `report` and `top`. */
#pragma once
#include "analysis/profile/profile.h"
#include "analysis/report/report_options.h"
#include "result/view.h"

/* Checks the sort keys and fields. The rest of this file takes only options that have passed. */
KS_MUST_CHECK int ks_report_check(const struct ks_report_options *options, struct ks_error *err);

/* Returns the set of enum ks_detail that a profile of @session needs for these options. */
unsigned int ks_report_details(const struct ks_report_options *options,
			       const struct ks_session *session);

/*
 * Notes why the report of a whole recording will be empty, or less than was asked for. With
 * @host_if_no_guest it turns to the host's samples where there are no others.
 */
void ks_report_settle(const struct ks_profile *profile, struct ks_report_options *options,
		      bool host_if_no_guest);

/* Adapts @details for a profile that will be asked about single VMs, vCPUs and guest processes. */
static inline unsigned int ks_details_for_scopes(unsigned int details)
{
	return (details | KS_BY_VCPU | KS_BY_GUEST_TASK) & ~(unsigned int)KS_POOL_PROCESSES;
}

/* Warns of the cut stacks in @result, for a form such as CSV that has no room to state them. */
void ks_report_note_cut_stacks(const struct ks_result *result, struct ks_notes *notes);

/* The caller owns the result. */
struct ks_result *ks_report_result(const struct ks_profile *profile,
				   const struct ks_report_options *options, struct ks_scope scope);

/* As that, for all of a profile that is not needed again. It frees the entries to make room. */
struct ks_result *ks_report_last_result(struct ks_profile *profile,
					const struct ks_report_options *options);
