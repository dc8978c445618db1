/*
 * analysis.h - the table of analyses that need no options, and so can run on any session that has
 * their events, be it a recording or a live stream. The overview runs all of them in one pass.
 *
 * To add one, give it a folder, define its struct ks_analysis there, and add a row to analysis.c.
 */
#pragma once
#include "machine/session.h"
#include "result/page.h"

struct ks_analysis {
	const char *subject; /* for messages, as in "the page has no vCPU time" */

	/* Fails if @session lacks the events. The observer's context is the @state below. */
	int (*open)(struct ks_session *session, const struct ks_filter *filter,
		    struct ks_observer *out, struct ks_error *err);
	/* Adds one or more results to @page after the last event. The first holds the findings. */
	void (*report)(void *state, struct ks_session *session, struct ks_page *page);
	void (*free)(void *state);
};

/* Ends with NULL. Rows see each event in this order, from the detailed to the general. */
extern const struct ks_analysis *const ks_analyses[];
