#include "analysis/profile/cycle_rate.h"

/* The maximum is not used, because one late interrupt makes the next gap too short. */
#define TOP_PERCENTILE 95
/* A rate is trusted only if the quotients from this percentile up agree within a tenth. */
#define PLATEAU_PERCENTILE 70
#define MIN_GAPS 50
#define MIN_KHZ 800000
#define MAX_KHZ 6500000

struct last_sample {
	uint64_t time_ns, period;
};

/* On a hybrid CPU, the upper half of the config names a PMU. */
bool ks_attr_counts_cycles(const struct ks_attr *attr)
{
	uint32_t config = (uint32_t)attr->perf.config;

	return attr->perf.type == PERF_TYPE_HARDWARE &&
	       (config == PERF_COUNT_HW_CPU_CYCLES || config == PERF_COUNT_HW_REF_CPU_CYCLES);
}

void ks_cycle_rate_fini(struct ks_cycle_rate *rate)
{
	ks_map_fini(&rate->last_samples);
	ks_arena_fini(&rate->arena);
	ks_histogram_fini(&rate->khz);
	*rate = (struct ks_cycle_rate){ 0 };
}

static bool is_near(uint64_t a, uint64_t b)
{
	return KS_MAX(a, b) - KS_MIN(a, b) <= KS_MAX(a, b) / 10;
}

void ks_cycle_rate_add(struct ks_cycle_rate *rate, const struct ks_event *sample)
{
	uint64_t key = ks_key_of_pair(sample->attr->index << 16 ^ (uint32_t)sample->cpu,
				      (uint32_t)sample->tid);
	struct last_sample *last = ks_map_get(&rate->last_samples, key);
	uint64_t period = sample->sample.period;

	if (!last) {
		last = KS_ARENA_NEW(&rate->arena, struct last_sample);
		ks_map_put(&rate->last_samples, key, last);
	} else if (sample->time_ns > last->time_ns && is_near(period, last->period)) {
		/* While the kernel adjusts the period, a sample may state the next one's. */
		ks_histogram_add(&rate->khz,
				 period * KS_NS_PER_MS / (sample->time_ns - last->time_ns));
	}
	*last = (struct last_sample){ sample->time_ns, period };
}

uint64_t ks_cycle_rate_khz(const struct ks_cycle_rate *rate)
{
	if (rate->khz.count < MIN_GAPS)
		return 0;

	uint64_t khz = ks_histogram_percentile(&rate->khz, TOP_PERCENTILE);
	bool is_steady = is_near(khz, ks_histogram_percentile(&rate->khz, PLATEAU_PERCENTILE));

	return is_steady && khz >= MIN_KHZ && khz <= MAX_KHZ ? khz : 0;
}
