/*
 * analysis.h - the table of analyses that need no options, and so can run on any session that has
 * their events, be it a recording or a live stream. `why` and the page run all of them in one pass.
 *
 * To add one, give it a folder, define its struct ks_analysis there, and add a row to analysis.c.
 */
#pragma once
#include "machine/session.h"
#include "perfdata/chunks/trigger_chunks.h"
#include "result/page.h"

struct ks_analysis_set;
struct ks_incident;

struct ks_analysis {
	const char *subject; /* for messages, as in "the page has no vCPU time" */

	/* Fails if @session lacks the events. The observer's context is the @state below. */
	int (*open)(struct ks_session *session, const struct ks_filter *filter,
		    struct ks_observer *out, struct ks_error *err);
	/* Adds one or more results to @page, after @finish. May be NULL. */
	void (*report)(void *state, struct ks_session *session, struct ks_page *page);
	void (*free)(void *state);

	/* Finds the other analyses that it works with, before the first event. May be NULL. */
	void (*link)(void *state, const struct ks_analysis_set *set);
	/* Settles the state after the last event, so that rules can read it. May be NULL. */
	void (*finish)(void *state);
};

/* Ends with NULL. Rows see each event in this order, from the detailed to the general. */
extern const struct ks_analysis *const ks_analyses[];

struct ks_running_analysis {
	const struct ks_analysis *ops;
	void *state;	/* NULL if it could not be opened */
	char *obstacle; /* why not */
};

/* Every row of the table, on one session. */
struct ks_analysis_set {
	struct ks_session *session;
	const struct ks_filter *filter;
	KS_VEC(struct ks_running_analysis) rows;
	KS_VEC(struct ks_incident) incidents;
};

/*
 * One of a dump's triggers. A stall may be too small a part of its dump to stand out, so the table
 * runs once more on its span alone. That is done for only a few; the others have no rows.
 */
struct ks_incident {
	struct ks_trigger trigger;
	struct ks_filter filter;
	struct ks_analysis_set analyses;
};

/* Adds the observers of the analyses that can run to @session. Both must outlive @set. */
void ks_analysis_set_init(struct ks_analysis_set *set, struct ks_session *session,
			  const struct ks_filter *filter);
void ks_analysis_set_fini(struct ks_analysis_set *set);

/* Call it once, after the last event. */
void ks_analysis_set_finish(struct ks_analysis_set *set);

/* The same, with no warnings. */
void ks_analysis_set_finish_quietly(struct ks_analysis_set *set);

/* Of these two, exactly one returns NULL. */
void *ks_analysis_state(const struct ks_analysis_set *set, const struct ks_analysis *ops);
const char *ks_analysis_obstacle(const struct ks_analysis_set *set, const struct ks_analysis *ops);
