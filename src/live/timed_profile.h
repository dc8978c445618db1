/* timed_profile.h - samples the running host for a set time, into named stacks. */
#pragma once
#include "cli/options/record_options.h"
#include "result/stacks.h"

/* The caller owns *out. */
KS_MUST_CHECK int ks_cli_timed_profile(struct ks_cli *cli, const struct ks_record_args *args,
				       const struct ks_filter *filter, uint64_t duration_ns,
				       struct ks_stacks **out, uint64_t *lost_events,
				       struct ks_error *err);
