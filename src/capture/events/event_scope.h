/* event_scope.h - what limits the events of -e: filters, cgroups and privilege levels. */
#pragma once
#include "capture/events/event_list.h"

/* The value of an option that refers to the -e options before it. */
struct ks_event_qualifier {
	const char *text; /* borrowed */
	size_t after;	  /* how many of them stand before it */
};

struct ks_event_qualifiers {
	struct ks_event_qualifier *items;
	size_t len, cap;
};

/* All zeroes limits nothing. */
struct ks_event_scope {
	struct ks_event_qualifiers filters; /* each is for the tracepoints of one -e */
	struct ks_event_qualifiers cgroups; /* each is a list of names */
	bool only_user, only_kernel;
};

/* Appends the events of each of @texts, and notes in each event which one named it. */
KS_MUST_CHECK int ks_event_list_parse_all(struct ks_event_list *list,
					  const struct ks_strings *texts, struct ks_error *err);

/*
 * Call this once @list is complete. A list of cgroups is for the events since the list before it:
 * one name for them all, or one for each, where an empty name means no limit. Before any -e, it is
 * for all events.
 */
KS_MUST_CHECK int ks_event_list_limit(struct ks_event_list *list,
				      const struct ks_event_scope *scope, struct ks_error *err);

/* Repeats the events for each cgroup that the entries of @patterns name or match. */
KS_MUST_CHECK int ks_event_list_repeat_for_cgroups(struct ks_event_list *list,
						   const struct ks_strings *patterns,
						   struct ks_error *err);
