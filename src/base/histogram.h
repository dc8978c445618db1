/*
 * histogram.h - the distribution of a duration: exact count, sum and extremes, and percentiles
 * within 1.6%. Each power of two has 32 buckets, and only the span in use takes memory.
 * A single value takes none, since most rows of a large table have only one. All zeroes is an empty
 * histogram.
 */
#pragma once
#include "base/compiler.h"

#define KS_HISTOGRAM_BITS 5

struct ks_histogram {
	uint64_t count, sum, min, max;
	double sum_of_squares;
	uint32_t first, len; /* buckets[0] is bucket number @first */
	uint64_t *buckets;
};

void ks_histogram_fini(struct ks_histogram *hist);

static inline uint32_t ks_histogram_bucket(uint64_t value)
{
	uint32_t top_bit = 63 - (uint32_t)__builtin_clzll(value | 1u << KS_HISTOGRAM_BITS);
	uint32_t shift = top_bit - KS_HISTOGRAM_BITS;

	return (shift << KS_HISTOGRAM_BITS) + (uint32_t)(value >> shift);
}

/* Returns the smallest value that falls in @bucket. */
uint64_t ks_histogram_bucket_start(uint32_t bucket);

struct ks_histogram_buckets {
	uint32_t first, len;
	const uint64_t *counts; /* valid until the histogram changes */
};

/* Returns the buckets in use, also of a histogram of a single value. */
struct ks_histogram_buckets ks_histogram_buckets(const struct ks_histogram *hist);

/* Grows the histogram until it includes @bucket. */
void ks_histogram_cover(struct ks_histogram *hist, uint32_t bucket);

static inline void ks_histogram_add(struct ks_histogram *hist, uint64_t value)
{
	uint32_t bucket = ks_histogram_bucket(value);

	if (KS_UNLIKELY(bucket - hist->first >= hist->len) && hist->count)
		ks_histogram_cover(hist, bucket);
	if (KS_LIKELY(bucket - hist->first < hist->len))
		hist->buckets[bucket - hist->first]++;
	hist->min = !hist->count || value < hist->min ? value : hist->min;
	hist->max = KS_MAX(hist->max, value);
	hist->count++;
	hist->sum += value;
	hist->sum_of_squares += (double)value * (double)value;
}

void ks_histogram_merge(struct ks_histogram *into, const struct ks_histogram *from);

/* Returns the percentile by the nearest-rank method, or 0 for an empty histogram. */
uint64_t ks_histogram_percentile(const struct ks_histogram *hist, unsigned int percent);

/* Returns the standard error of the mean, in percent of the mean; 0 with fewer than two values. */
double ks_histogram_error_percent(const struct ks_histogram *hist);
