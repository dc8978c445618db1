/* aux_options.h - the options of hardware traces. */
#pragma once
#include "cli/options/record_options.h"

/* -S and --kcore, into a struct ks_aux_options. */
extern const struct ks_option ks_aux_trace_options[];

/* Fails if --kcore cannot go with the rest of @args, or with where the recording goes. */
KS_MUST_CHECK int ks_aux_options_check(const struct ks_record_args *args, bool output_is_stream,
				       struct ks_error *err);

/* Tells a command that is about to be forked what it must know of the trace among @events. */
void ks_aux_set_environment(const struct ks_strings *events);
