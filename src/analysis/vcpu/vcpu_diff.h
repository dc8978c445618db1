/* vcpu_diff.h - how the division of vCPU time changed between two recordings. */
#pragma once
#include "kvm/vcpu/budget.h"
#include "result/result.h"

/* One of the two recordings. Both pointers are borrowed. */
struct ks_vcpu_side {
	const char *name;
	const struct ks_budget *budget;
};

/* Fails, with -ENODATA, if none of the selected vCPUs has any known time. */
KS_MUST_CHECK int ks_vcpu_side_check(const struct ks_vcpu_side *side, struct ks_error *err);

/*
 * The caller owns the result. *regressions is the number of parts of lost time whose share rose by
 * more than @limit_percent; with a negative limit, none.
 */
struct ks_result *ks_vcpu_diff(const struct ks_vcpu_side *before, const struct ks_vcpu_side *after,
			       double limit_percent, size_t *regressions);
