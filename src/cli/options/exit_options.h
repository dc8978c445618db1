/* exit_options.h - the options that `stat report` and `stat live` share. */
#pragma once
#include "analysis/exits/exits.h"
#include "cli/options/option_rules.h"

/* --event, --key, --by, --histogram, --duration and --range, into a struct ks_exits_options. */
extern const struct ks_option ks_exit_options[];

/* Refuses with --csv whatever is not a row of the table. */
extern const struct ks_option_rule ks_exit_rules[];
