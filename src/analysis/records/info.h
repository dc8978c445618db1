/* info.h - summarizes what a recording holds, for `info` and `report --stats`. */
#pragma once
#include "machine/session.h"
#include "result/result.h"

/* Reads the session to its end. The caller owns the result. */
struct ks_result *ks_info_result(struct ks_session *session, bool whole_header);

/* Does the same with only the counts of records and samples, as `perf report --stats` does. */
struct ks_result *ks_info_stats(struct ks_session *session);
