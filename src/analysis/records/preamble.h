/* preamble.h - what a report says of the recording as a whole. */
#pragma once
#include "perfdata/read/recording.h"
#include "result/result.h"

/* Adds the header's description to @section's heading, as comment lines in perf's words. */
void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology);

/* Adds the fact lost_events, which is unknown unless @recording was read to its end. */
void ks_preamble_lost_events(struct ks_section *section, const struct ks_recording *recording);
