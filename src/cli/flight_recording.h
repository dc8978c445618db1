/* flight_recording.h - the run of a recording command with --keep or --overwrite. */
#pragma once
#include "cli/record_run.h"

/* Works as ks_cli_record(), but holds the records in memory, and writes dumps to @output. */
KS_MUST_CHECK int ks_cli_record_in_flight(struct ks_cli *cli, const struct ks_record_args *args,
					  const struct ks_record_plan *plan, const char *output,
					  struct ks_error *err);
