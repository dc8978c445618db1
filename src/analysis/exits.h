/* exits.h - why guests exit, and for how long: the analysis behind `stat report`. */
#pragma once
#include "analysis/exit_table.h"
#include "machine/filter.h"
#include "machine/session.h"

struct ks_exits_options {
	const char *event; /* "vmexit", "mmio", ... */
	const char *sort_key;
	bool by_vm, by_vcpu;
	const struct ks_filter *filter;
};

struct ks_exits;

/* @session, and what @options points to, must outlive *out. */
KS_MUST_CHECK int ks_exits_new(struct ks_session *session, const struct ks_exits_options *options,
			       struct ks_exits **out, struct ks_error *err);
void ks_exits_free(struct ks_exits *exits);
KS_DEFINE_AUTO(ks_exits)

/* Takes every event of the session. */
void ks_exits_add(struct ks_exits *exits, const struct ks_event *ev);

/* After the last event. The caller owns the result. If it is empty, a note says why. */
struct ks_result *ks_exits_result(struct ks_exits *exits);
