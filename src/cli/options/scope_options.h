/* scope_options.h - the options that limit the events of -e. */
#pragma once
#include "cli/options/options.h"

/* --filter, --exclude-perf, -G, --all-user and --all-kernel, into a struct ks_record_args. */
extern const struct ks_option ks_scope_options[];

/* -D, into a uint64_t of nanoseconds. */
extern const struct ks_option ks_delay_option[];
