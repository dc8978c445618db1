#include "analysis/why/findings.h"

void ks_findings_watch(struct ks_findings *findings, struct ks_session *session,
		       const struct ks_filter *filter)
{
	ks_analysis_set_init(&findings->analyses, session, filter);
}

void ks_findings_fini(struct ks_findings *findings)
{
	ks_analysis_set_fini(&findings->analyses);
}

struct ks_result *ks_findings_add(struct ks_findings *findings, const struct ks_scope *scope,
				  struct ks_result *result)
{
	KS_SCOPED(ks_diagnosis) diagnosis;

	/* What the analyses would warn of concerns their own reports, and not this one. */
	if (!findings->is_finished)
		ks_analysis_set_finish_quietly(&findings->analyses);
	findings->is_finished = true;
	ks_diagnosis_init(&diagnosis, &findings->analyses, scope);
	ks_diagnosis_add_findings(&diagnosis, result);
	return result;
}

struct ks_result *ks_findings_add_of_budget(const struct ks_budget *budget,
					    const struct ks_scope *scope, struct ks_result *result)
{
	KS_SCOPED(ks_diagnosis) diagnosis;

	ks_diagnosis_init_from_budget(&diagnosis, budget, scope);
	ks_diagnosis_add_findings(&diagnosis, result);
	return result;
}

struct ks_result *ks_findings_add_of_exits(const struct ks_exit_loads *loads,
					   struct ks_machines *machines,
					   const struct ks_scope *scope, struct ks_result *result)
{
	KS_SCOPED(ks_diagnosis) diagnosis;

	ks_diagnosis_init_from_exits(&diagnosis, loads, machines, scope);
	ks_diagnosis_add_findings(&diagnosis, result);
	return result;
}
