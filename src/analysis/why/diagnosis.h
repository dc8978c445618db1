/* diagnosis.h - what slows each VM: every rule, applied to all the evidence that there is. */
#pragma once
#include "analysis/why/case.h"

/* One of a dump's triggers, and what caused it. */
struct ks_trigger_case {
	const struct ks_trigger *trigger;
	const char *label;	      /* of its VM; NULL for a signal */
	struct ks_diagnosis *of_span; /* NULL if its span was not analysed */
	const struct ks_case *c;      /* its VM within @of_span; or NULL */
};

struct ks_diagnosis {
	KS_VEC(struct ks_case) cases; /* the VM that suffers most comes first */
	uint64_t duration_ns;

	/* A dump's triggers, but for those of VMs that are not among the cases. */
	KS_VEC(struct ks_trigger_case) triggers;
	const struct ks_header *header; /* NULL without a session */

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

/* Gives another report its findings: the causes of triggers, and the costliest of all VMs. */
void ks_diagnosis_add_findings(const struct ks_diagnosis *diagnosis, struct ks_result *result);
