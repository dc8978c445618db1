/* exit_options.h - the options that `stat report` and `stat live` share. */
#pragma once
#include "analysis/exits/exits.h"
#include "cli/options/option_rules.h"

/* --event, --key, --by, --histogram, --duration and --range, into a struct ks_exits_options. */
extern const struct ks_option ks_exit_options[];

#define KS_EXIT_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_exit_options, NULL)

/* CSV has room for the rows alone. */
extern const struct ks_option_rule ks_exit_rules[];
