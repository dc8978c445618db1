/* report.h - a profile as a table for each event: the analysis behind `report`. */
#pragma once
#include "analysis/sort_keys.h"

struct ks_report_options {
	const char *sort;      /* NULL: comm,dso,sym, after vm if there is one */
	bool host, guest;      /* whose samples to show */
	bool host_if_no_guest; /* the user chose neither */
	bool show_samples;
};

/* Checks the options, and tells what the profile has to keep apart for them. */
KS_MUST_CHECK int ks_report_details(const struct ks_report_options *options, unsigned int *details,
				    struct ks_error *err);

/* The caller owns *out. If it is empty, a note says why. */
KS_MUST_CHECK int ks_report_result(const struct ks_profile *profile,
				   const struct ks_report_options *options, struct ks_result **out,
				   struct ks_error *err);
