/*
 * vm_views.h - the views of one VM that the terminal interface opens from `vcpu live`: its exits,
 * profile, devices and tasks. Each starts when it is opened, and is gone once it is closed.
 */
#pragma once
#include "live/live.h"
#include "tui/tui.h"

struct ks_vm_view;

/* The caller sets the first group of members, and leaves the rest zeroed. */
struct ks_vm_views {
	struct ks_live *host; /* its ks_live_wait() also wakes for the open view */
	uint64_t delay_ns;

	struct ks_links links;
	struct ks_vm_view *open; /* or NULL */
};

/* Returns the links for ks_tui_open(). The interface closes any open view when it is freed. */
const struct ks_links *ks_vm_views_links(struct ks_vm_views *views);

/* Returns when the open view's interval ends on the monotonic clock, or UINT64_MAX. */
uint64_t ks_vm_views_due_ns(const struct ks_vm_views *views);

/* Does the open view's work, and refreshes it when due. If it fails, @tui says why. */
void ks_vm_views_work(struct ks_vm_views *views, struct ks_tui *tui);
