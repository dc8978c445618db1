#include "analysis/profile/cycle_rate.h"

/* Not the very top, where one late interrupt makes the next gap too short. */
#define TOP_PERCENTILE 95

/* On a hybrid CPU, the upper half of the config names a PMU. */
bool ks_attr_counts_cycles(const struct ks_attr *attr)
{
	uint32_t config = (uint32_t)attr->perf.config;

	return attr->perf.type == PERF_TYPE_HARDWARE &&
	       (config == PERF_COUNT_HW_CPU_CYCLES || config == PERF_COUNT_HW_REF_CPU_CYCLES);
}

void ks_cycle_rate_fini(struct ks_cycle_rate *rate)
{
	ks_map_fini(&rate->last_ns);
	ks_arena_fini(&rate->arena);
	ks_histogram_fini(&rate->khz);
	*rate = (struct ks_cycle_rate){ 0 };
}

void ks_cycle_rate_add(struct ks_cycle_rate *rate, const struct ks_event *sample)
{
	uint64_t key = ks_key_of_pair(sample->attr->index << 16 ^ (uint32_t)sample->cpu,
				      (uint32_t)sample->tid);
	uint64_t *last_ns = ks_map_get(&rate->last_ns, key);

	if (!last_ns) {
		last_ns = KS_ARENA_NEW(&rate->arena, uint64_t);
		ks_map_put(&rate->last_ns, key, last_ns);
	} else if (sample->time_ns > *last_ns) {
		ks_histogram_add(&rate->khz, sample->sample.period * KS_NS_PER_MS /
						     (sample->time_ns - *last_ns));
	}
	*last_ns = sample->time_ns;
}

uint64_t ks_cycle_rate_khz(const struct ks_cycle_rate *rate)
{
	return rate->khz.count ? ks_histogram_percentile(&rate->khz, TOP_PERCENTILE) : 0;
}
