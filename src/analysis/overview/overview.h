/* overview.h - runs, in one pass, every analysis that a recording has the events for. */
#pragma once
#include "machine/session.h"
#include "result/page.h"

struct ks_overview;

/* @sampling may be NULL. All three must outlive the result. */
struct ks_overview *ks_overview_new(struct ks_session *session, const struct ks_filter *filter,
				    const struct ks_attr *sampling);
void ks_overview_free(struct ks_overview *overview);
KS_DEFINE_AUTO(ks_overview)

/*
 * After the last event. It fills all of @page but its stacks and its warnings. The longest
 * tables are cut, with a note, so that the page stays small.
 */
void ks_overview_finish(struct ks_overview *overview, struct ks_page *page);

/* After that: puts the session's warnings on the page, but none about a VM that was not chosen. */
void ks_overview_add_warnings(const struct ks_overview *overview, struct ks_page *page);
