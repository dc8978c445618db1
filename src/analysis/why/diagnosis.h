/* diagnosis.h - what slows each VM: every rule, applied to all the evidence that there is. */
#pragma once
#include "analysis/why/case.h"

struct ks_diagnosis {
	KS_VEC(struct ks_case) cases; /* the VM that suffers most comes first */
	uint64_t duration_ns;

	struct ks_vcpu_summary summary;
	struct ks_arena arena;
};

/* Judges the VMs within @scope. @set must be finished, and outlive @diagnosis. */
void ks_diagnosis_init(struct ks_diagnosis *diagnosis, const struct ks_analysis_set *set,
		       const struct ks_scope *scope);
/*
 * The same without a session. The states in @totals are made from counters, and cover the time of
 * @budget.
 */
void ks_diagnosis_init_from_totals(struct ks_diagnosis *diagnosis, const struct ks_budget *budget,
				   const struct ks_analysis_set *totals,
				   const struct ks_scope *scope);
/* The same where a budget, or the exits, are all the evidence. @machines may be NULL. */
void ks_diagnosis_init_from_budget(struct ks_diagnosis *diagnosis, const struct ks_budget *budget,
				   const struct ks_scope *scope);
void ks_diagnosis_init_from_exits(struct ks_diagnosis *diagnosis, const struct ks_exit_loads *loads,
				  struct ks_machines *machines, const struct ks_scope *scope);
void ks_diagnosis_fini(struct ks_diagnosis *diagnosis);

/* Gives another report its findings: the costliest causes of all VMs. */
void ks_diagnosis_add_findings(const struct ks_diagnosis *diagnosis, struct ks_result *result);
