/* profile_options.h - the options that the commands which sum samples have in common. */
#pragma once
#include "analysis/profile/profile.h"
#include "analysis/report/report_options.h"
#include "cli/options/groups.h"

struct ks_header_args {
	bool show, only;
};

/* These fill a struct ks_report_options. */
extern const struct ks_option ks_row_options[];	   /* what `report` and `top` spell alike */
extern const struct ks_option ks_column_options[]; /* --fields and --field-separator */

/* --header and --header-only, into a struct ks_header_args. */
extern const struct ks_option ks_header_options[];
/* -D, into a bool. */
extern const struct ks_option ks_dump_option[];
/* -k for --vmlinux, into a struct ks_guest_args. Other commands have other uses for the letter. */
extern const struct ks_option ks_vmlinux_letter[];

/* Suits a report to its form. CSV has no call graphs, and JSON has them only on request. */
static inline void ks_cli_suit_output(const struct ks_output_args *output,
				      struct ks_report_options *report)
{
	report->graph.off |= output->csv || (output->json && !report->graph.given);
	report->is_for_people = !output->csv && !output->json;
}

/* Reads all of @session. The caller owns the result. */
struct ks_profile *ks_cli_sum_samples(struct ks_session *session, const struct ks_filter *filter,
				      unsigned int details);
