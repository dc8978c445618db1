/* findings.h - gives a report other than `why` its findings, from the same rules. */
#pragma once
#include "analysis/why/diagnosis.h"

/* All the evidence of a session. All zeroes is none. */
struct ks_findings {
	struct ks_analysis_set analyses;
	bool is_finished;
};

/* Adds observers to @session, before its first event. Both must outlive @findings. */
void ks_findings_watch(struct ks_findings *findings, struct ks_session *session,
		       const struct ks_filter *filter);
void ks_findings_fini(struct ks_findings *findings);

/* After the last event, adds the costliest causes within @scope to @result. Returns @result. */
struct ks_result *ks_findings_add(struct ks_findings *findings, const struct ks_scope *scope,
				  struct ks_result *result);

/* These do the same where one kind of totals is all the evidence. @machines may be NULL. */
struct ks_result *ks_findings_add_of_budget(const struct ks_budget *budget,
					    const struct ks_scope *scope, struct ks_result *result);
struct ks_result *ks_findings_add_of_exits(const struct ks_exit_loads *loads,
					   struct ks_machines *machines,
					   const struct ks_scope *scope, struct ks_result *result);
