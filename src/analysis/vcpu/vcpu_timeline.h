/* vcpu_timeline.h - each vCPU's budget over time, in intervals of one length. */
#pragma once
#include "analysis/vcpu/vcpu_span.h"

struct ks_vcpu_interval {
	uint64_t part_ns[KS_PART_COUNT];
	uint64_t blocked_memory_ns;
};

struct ks_vcpu_series {
	KS_VEC(struct ks_vcpu_interval) intervals; /* from the start of the budget */
};

/* Set the first three members, and leave the rest zeroes. */
struct ks_vcpu_timeline {
	uint64_t interval_ns;
	uint64_t first_sample_ns;	/* of the recording; 0 if unknown */
	const struct ks_budget *budget; /* the budget that the spans come from */
	struct ks_map series;		/* by serial */
	size_t interval_count;		/* of all series together */
	bool overflowed;		/* there were more than a report can hold */
};

void ks_vcpu_timeline_fini(struct ks_vcpu_timeline *timeline);

/* This is the take() of a struct ks_vcpu_sink. */
void ks_vcpu_timeline_take(void *context, const struct ks_vcpu_span *span);

/* Returns NULL if the vCPU had no time. */
static inline const struct ks_vcpu_series *
ks_vcpu_series_of(const struct ks_vcpu_timeline *timeline, const struct ks_vcpu_account *account)
{
	return ks_map_get(&timeline->series, account->serial);
}
