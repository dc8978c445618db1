#include "base/histogram.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

#define OCTAVE (1u << KS_HISTOGRAM_BITS)

void ks_histogram_fini(struct ks_histogram *hist)
{
	free(hist->buckets);
	*hist = (struct ks_histogram){ 0 };
}

static uint32_t bucket_shift(uint32_t bucket)
{
	return bucket < OCTAVE ? 0 : bucket / OCTAVE - 1;
}

uint64_t ks_histogram_bucket_start(uint32_t bucket)
{
	uint32_t shift = bucket_shift(bucket);

	return (uint64_t)(bucket - shift * OCTAVE) << shift;
}

struct ks_histogram_buckets ks_histogram_buckets(const struct ks_histogram *hist)
{
	if (!hist->len && hist->count == 1)
		return (struct ks_histogram_buckets){ ks_histogram_bucket(hist->min), 1,
						      &hist->count };
	return (struct ks_histogram_buckets){ hist->first, hist->len, hist->buckets };
}

void ks_histogram_cover(struct ks_histogram *hist, uint32_t bucket)
{
	struct ks_histogram_buckets old = ks_histogram_buckets(hist);
	uint32_t first = bucket / OCTAVE * OCTAVE, end = first + OCTAVE;

	if (old.len) {
		first = KS_MIN(first, old.first / OCTAVE * OCTAVE);
		end = KS_MAX(end, (old.first + old.len + OCTAVE - 1) / OCTAVE * OCTAVE);
	}
	if (end - first == hist->len)
		return;

	uint64_t *buckets = ks_calloc(end - first, sizeof(*buckets));

	if (old.len)
		memcpy(buckets + (old.first - first), old.counts, old.len * sizeof(*buckets));
	free(hist->buckets);
	hist->buckets = buckets;
	hist->first = first;
	hist->len = end - first;
}

void ks_histogram_merge(struct ks_histogram *into, const struct ks_histogram *from)
{
	if (!from->count)
		return;

	struct ks_histogram_buckets more = ks_histogram_buckets(from);

	if (more.len && (from->len || into->len || into->count)) {
		ks_histogram_cover(into, more.first);
		ks_histogram_cover(into, more.first + more.len - 1);
		for (uint32_t i = 0; i < more.len; i++)
			into->buckets[more.first - into->first + i] += more.counts[i];
	}
	into->min = into->count ? KS_MIN(into->min, from->min) : from->min;
	into->max = KS_MAX(into->max, from->max);
	into->count += from->count;
	into->sum += from->sum;
	into->sum_of_squares += from->sum_of_squares;
}

uint64_t ks_histogram_percentile(const struct ks_histogram *hist, unsigned int percent)
{
	uint64_t rank = (uint64_t)(((unsigned __int128)hist->count * percent + 99) / 100);
	uint64_t seen = 0;

	if (rank >= hist->count)
		return hist->max;
	if (rank <= 1)
		return hist->min;

	for (uint32_t i = 0; i < hist->len; i++) {
		seen += hist->buckets[i];
		if (seen < rank)
			continue;

		uint32_t bucket = hist->first + i;
		uint64_t middle = ks_histogram_bucket_start(bucket) +
				  (UINT64_C(1) << bucket_shift(bucket)) / 2;

		return KS_MIN(KS_MAX(middle, hist->min), hist->max);
	}
	return hist->max;
}

double ks_histogram_error_percent(const struct ks_histogram *hist)
{
	if (hist->count < 2 || !hist->sum)
		return 0;

	double count = (double)hist->count, mean = (double)hist->sum / count;
	double variance = (hist->sum_of_squares - count * mean * mean) / (count - 1);

	return variance > 0 ? 100 * sqrt(variance / count) / mean : 0;
}
