/* slow_exits.h - keeps the longest exits of a recording, and lists them one by one. */
#pragma once
#include "analysis/exits/exit_table.h"
#include "kvm/exits/pairing.h"
#include "machine/model/origin.h"

struct ks_slow_exit {
	struct ks_interval interval;
	struct ks_exit_owner owner;
	struct ks_frame frame; /* in the guest; its mode may be unknown */
};

/* Set @limit and leave the rest zeroes. */
struct ks_slow_exits {
	size_t limit;
	uint64_t min_ns; /* a shorter exit would not be kept */
	KS_VEC(struct ks_slow_exit) list;
};

void ks_slow_exits_fini(struct ks_slow_exits *slow);
void ks_slow_exits_add(struct ks_slow_exits *slow, const struct ks_slow_exit *exit);

/* Sorts the list, longest first, and cuts it to the limit. Call it after the last exit. */
void ks_slow_exits_settle(struct ks_slow_exits *slow);

/* Adds the table "slowest", with the exits that lie in @scope. */
void ks_slow_exits_show(const struct ks_slow_exits *slow, struct ks_machines *machines,
			const struct ks_exit_table *exits, const struct ks_exit_view *view,
			const struct ks_scope *scope, struct ks_result *result);

/* Names a place in a guest. User addresses differ from task to task, so they are left out. */
void ks_exit_site_name(struct ks_exit_site *site, struct ks_machines *machines,
		       const struct ks_frame *frame);
