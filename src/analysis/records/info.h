/* info.h - what a recording holds. */
#pragma once
#include "machine/session.h"
#include "result/result.h"

/* Reads the session to its end. The caller owns the result. */
struct ks_result *ks_info_result(struct ks_session *session, bool whole_header);

/* Likewise, but only the numbers of records and samples, in the words of `perf report --stats`. */
struct ks_result *ks_info_stats(struct ks_session *session);
