/* exit_diff.h - how exits changed between two recordings, per second of vCPU time. */
#pragma once
#include "analysis/exits/exits.h"

/* One of the two recordings. */
struct ks_exit_side;

/* Reads @session to its end. @session and what @options points to must outlive *out. */
KS_MUST_CHECK int ks_exit_side_read(struct ks_session *session,
				    const struct ks_exits_options *options,
				    struct ks_exit_side **out, struct ks_error *err);
void ks_exit_side_free(struct ks_exit_side *side);
KS_DEFINE_AUTO(ks_exit_side)

/*
 * The caller owns the result. *regressions is the number of rows whose rate or mean time rose by
 * more than @limit_percent; with a negative limit, none.
 */
struct ks_result *ks_exit_diff(const struct ks_exit_side *before, const struct ks_exit_side *after,
			       double limit_percent, size_t *regressions);
