/* culprits.h - one VM's steal by who caused it, in a bounded number of totals. */
#pragma once
#include "analysis/vcpu/vcpu_summary.h"

#define KS_MAX_CULPRIT_SERIES 16
/* A culprit may lose its place once it has been minor for this long. */
#define KS_CULPRIT_MEMORY_NS (300 * KS_NS_PER_S)

struct ks_culprit_total {
	char *labels; /* kind and culprit, as from ks_metric_labels() */
	uint64_t time_ns;
	uint64_t major_ns; /* when it last caused enough to deserve a place */
};

/* All zeroes is an empty one. */
struct ks_culprit_totals {
	KS_VEC(struct ks_culprit_total) named;
	uint64_t rest_ns; /* of the culprits that had no place */
};

void ks_culprit_totals_fini(struct ks_culprit_totals *totals);

/* Adds one interval of @vm, which ends at @now_ns. */
void ks_culprit_totals_add(struct ks_culprit_totals *totals, const struct ks_vcpu_summary *summary,
			   const struct ks_vm_summary *vm, uint64_t now_ns);
