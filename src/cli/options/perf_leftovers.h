/*
 * perf_leftovers.h - the options of perf's commands that do nothing here, or are refused. Include a
 * table after a command's own options, which win over it. docs/from-perf.md lists the refused ones.
 */
#pragma once
#include "cli/options/options.h"

extern const struct ks_option ks_record_leftovers[], ks_stat_leftovers[], ks_report_leftovers[],
	ks_top_leftovers[], ks_diff_leftovers[], ks_inject_leftovers[];
