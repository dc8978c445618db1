/* slow_exits.h - the longest exits, one by one. */
#pragma once
#include "analysis/exits/exit_table.h"
#include "kvm/exits/pairing.h"
#include "machine/origin.h"

struct ks_slow_exit {
	struct ks_interval interval;
	struct ks_exit_owner owner;
	struct ks_frame frame; /* in the guest; its mode may be unknown */
};

/* All zeroes, with @limit set, is an empty list. */
struct ks_slow_exits {
	size_t limit;
	uint64_t min_ns; /* no shorter one would be kept */
	KS_VEC(struct ks_slow_exit) list;
};

void ks_slow_exits_fini(struct ks_slow_exits *slow);
void ks_slow_exits_add(struct ks_slow_exits *slow, const struct ks_slow_exit *exit);

/* After the last one: puts the longest first, and keeps to the limit. */
void ks_slow_exits_settle(struct ks_slow_exits *slow);

/* Adds the table "slowest", of those in @scope. */
void ks_slow_exits_show(const struct ks_slow_exits *slow, struct ks_machines *machines,
			const struct ks_exit_table *exits, const struct ks_exit_view *view,
			const struct ks_scope *scope, struct ks_result *result);

/* Names a place in a guest. Addresses of its user space differ by task, so they are left out. */
void ks_exit_site_name(struct ks_exit_site *site, struct ks_machines *machines,
		       const struct ks_frame *frame);
