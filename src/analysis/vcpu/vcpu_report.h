/* vcpu_report.h - a budget as a result: that of `vcpu report` and `vcpu live`. */
#pragma once
#include "analysis/analysis.h"
#include "analysis/vcpu/vcpu_timeline.h"
#include "result/view.h"

/* All pointers are borrowed. */
struct ks_vcpu_report {
	const struct ks_budget *budget;
	const struct ks_vcpu_timeline *timeline; /* may be NULL */
	const char *selection;			 /* for the heading, such as "all VMs, all VCPUs" */

	/* Only a live result has these, and its front end then states the time. */
	const char *source;
	double error_percent; /* of its percentiles */
};

/*
 * The caller owns the result. Every level has the tables "vcpus", "vms" and "steal", and the
 * level's own comes first. KS_LEVEL_VCPUS is the usual report.
 */
struct ks_result *ks_vcpu_result(const struct ks_vcpu_report *report, const struct ks_scope *scope);

/* Warns with the reason if the budget shows no vCPU. */
void ks_vcpu_explain_emptiness(const struct ks_budget *budget, struct ks_notes *notes);

extern const struct ks_analysis ks_vcpu_analysis;
