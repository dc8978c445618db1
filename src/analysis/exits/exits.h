/* exits.h - why guests exit, and for how long: the analysis behind `stat report`. */
#pragma once
#include "analysis/analysis.h"
#include "analysis/exits/exit_table.h"

struct ks_exits_options {
	const char *event; /* "vmexit", "mmio", ... */
	const char *sort_key;
	bool by_vm, by_vcpu, by_symbol, by_access;
	bool for_scopes; /* the result will also be asked for single VMs and vCPUs */
	bool histogram;

	/* All of these may be 0. */
	uint64_t slowest;     /* list so many of the longest exits */
	uint64_t duration_ns; /* list those that are longer */
	uint64_t interval_ns; /* count them over time too, in slices this long */
	uint64_t range_bytes; /* of guest memory, in each row of faults */

	const struct ks_filter *filter;
};

struct ks_exits;

/* Finds wrong usage that does not depend on the recording. */
KS_MUST_CHECK int ks_exits_options_check(const struct ks_exits_options *options,
					 struct ks_error *err);

/* As much of a view as the options decide. */
struct ks_exit_view ks_exits_options_view(const struct ks_exits_options *options);

/* @session, and what @options points to, must outlive *out. */
KS_MUST_CHECK int ks_exits_new(struct ks_session *session, const struct ks_exits_options *options,
			       struct ks_exits **out, struct ks_error *err);
void ks_exits_free(struct ks_exits *exits);
KS_DEFINE_AUTO(ks_exits)

struct ks_observer ks_exits_observer(struct ks_exits *exits);

/*
 * After the last event. Returns the sums, and in *view how they were asked for; both live as long
 * as @exits. If they are empty, a note says why.
 */
const struct ks_exit_table *ks_exits_finish(struct ks_exits *exits,
					    const struct ks_exit_view **view);

/* These finish it, if need be. The caller owns the result. */
struct ks_result *ks_exits_scoped(struct ks_exits *exits, const struct ks_scope *scope);
struct ks_result *ks_exits_result(struct ks_exits *exits);

extern const struct ks_analysis ks_exits_analysis;
