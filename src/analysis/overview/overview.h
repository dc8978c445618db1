/* overview.h - runs every analysis of the table that a session has the events for, in one pass. */
#pragma once
#include "machine/session.h"
#include "result/page.h"

struct ks_overview;

/* Adds its observers to @session. @sampling may be NULL. All three must outlive the overview. */
struct ks_overview *ks_overview_new(struct ks_session *session, const struct ks_filter *filter,
				    const struct ks_attr *sampling);
void ks_overview_free(struct ks_overview *overview);
KS_DEFINE_AUTO(ks_overview)

/* Returns the axis of the page's timeline, which lives as long as the overview. */
struct ks_time_axis *ks_overview_axis(struct ks_overview *overview);

/* Makes @vm one of the page's VMs, even if it has neither exits nor samples. */
void ks_overview_add_vm(struct ks_overview *overview, const struct ks_machine *vm);

/* Adds its parts to @page, and describes the recording in page->about, after the last event. */
void ks_overview_finish(struct ks_overview *overview, struct ks_page *page);

/* Then adds the session's warnings to @page, except those about a VM that was not selected. */
void ks_overview_add_warnings(const struct ks_overview *overview, struct ks_page *page);
