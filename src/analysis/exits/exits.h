/* exits.h - why guests exit, and for how long: the analysis behind `stat report`. */
#pragma once
#include "analysis/analysis.h"
#include "analysis/exits/exit_loads.h"

struct ks_exits_options {
	const char *event; /* "vmexit", "mmio", ... */
	const char *sort_key;
	bool by_vm, by_vcpu, by_symbol, by_access, by_comm, by_pid;
	bool for_scopes; /* the result will also be asked for single VMs and vCPUs */
	bool histogram;

	/* Each of these is 0 if it is not wanted. */
	uint64_t slowest;     /* list this many of the longest exits */
	uint64_t duration_ns; /* list the exits that are longer than this */
	uint64_t interval_ns; /* also count exits over time, in slices this long */
	uint64_t range_bytes; /* the guest memory that each row of faults covers */

	const struct ks_filter *filter;
};

struct ks_exits;

/* Finds the usage errors that do not depend on the recording. */
KS_MUST_CHECK int ks_exits_options_check(const struct ks_exits_options *options,
					 struct ks_error *err);

/* Returns a view with only those members set that the options decide. */
struct ks_exit_view ks_exits_options_view(const struct ks_exits_options *options);

/* @session, and what @options points to, must outlive *out. */
KS_MUST_CHECK int ks_exits_new(struct ks_session *session, const struct ks_exits_options *options,
			       struct ks_exits **out, struct ks_error *err);
void ks_exits_free(struct ks_exits *exits);
KS_DEFINE_AUTO(ks_exits)

struct ks_observer ks_exits_observer(struct ks_exits *exits);

/*
 * Call this after the last event. It returns the sums, and in *view how to show them; both live as
 * long as @exits. If the table is empty, a note says why.
 */
const struct ks_exit_table *ks_exits_finish(struct ks_exits *exits,
					    const struct ks_exit_view **view);

/* Call this after the last event too. Returns NULL unless the event is "vmexit". */
const struct ks_exit_loads *ks_exits_loads(struct ks_exits *exits);

/* These call ks_exits_finish() themselves. The caller owns the result. */
struct ks_result *ks_exits_scoped(struct ks_exits *exits, const struct ks_scope *scope);
struct ks_result *ks_exits_result(struct ks_exits *exits);

extern const struct ks_analysis ks_exits_analysis;
