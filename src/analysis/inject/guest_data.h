/* guest_data.h - parses perf inject's --guest-data=FILE,PID[,OFFSET[,SCALE]]. */
#pragma once
#include "analysis/inject/join_survey.h"

/* @text is cut up in place, and @join points into it. */
KS_MUST_CHECK int ks_guest_data_parse(char *text, struct ks_join_options *join,
				      struct ks_error *err);
