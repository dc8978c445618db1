/* preamble.h - what `--header` says of a recording, in perf's words. */
#pragma once
#include "perfdata/format/header.h"
#include "result/result.h"

/* Adds it as lines of heading, each of them a comment. */
void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology);
