/* preamble.h - what `--header` says of a recording, in perf's words. */
#pragma once
#include "perfdata/format/header.h"
#include "result/result.h"

/* Adds the header's description to @section's heading, as comment lines. */
void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology);
