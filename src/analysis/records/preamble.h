/* preamble.h - what `report --header` and `report --stats` say of a recording, in perf's words. */
#pragma once
#include "machine/session.h"
#include "result/result.h"

/* Adds it as lines of heading, each of them a comment. */
void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology);

/* Reads all of @session, and counts its records. The caller owns the result. */
struct ks_result *ks_preamble_stats(struct ks_session *session);
