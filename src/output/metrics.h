/* metrics.h - Prometheus's text format, version 0.0.4. */
#pragma once
#include "base/buf.h"

#define KS_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The longest value of a label, before it is escaped. */
#define KS_MAX_LABEL_BYTES 128

/* The buckets of a histogram of durations, +Inf included. */
#define KS_METRIC_BUCKETS 15

/* All zeroes is an empty one. */
struct ks_metric_histogram {
	uint64_t counts[KS_METRIC_BUCKETS]; /* not cumulative */
	uint64_t sum_ns;
};

struct ks_histogram;

/* The bounds are powers of two of nanoseconds, so no bucket of @more straddles one. */
void ks_metric_histogram_add(struct ks_metric_histogram *sum, const struct ks_histogram *more);

/*
 * Returns @labels, which may be NULL, with one more label: `a="1",name="value"`. @untrusted is
 * truncated, and bytes that are not printable UTF-8 become \xNN. The caller frees the result.
 */
char *ks_metric_labels(const char *labels, const char *name, const char *untrusted);

/* The same for a number, which is "unknown" if it is negative. */
char *ks_metric_number_label(const char *labels, const char *name, int32_t number);

/* The metric whose samples are being written. They must all follow each other. */
struct ks_metric {
	struct ks_buf *out;
	const char *name;
};

/* @type is "counter", "gauge" or "histogram". @name is borrowed. */
struct ks_metric ks_metric_begin(struct ks_buf *out, const char *name, const char *type,
				 const char *help);

/* @labels are from ks_metric_labels(), or NULL. */
void ks_metric_count(struct ks_metric metric, const char *labels, uint64_t count);
void ks_metric_seconds(struct ks_metric metric, const char *labels, uint64_t time_ns);
/* @ratio is not negative. */
void ks_metric_ratio(struct ks_metric metric, const char *labels, double ratio);
void ks_metric_buckets(struct ks_metric metric, const char *labels,
		       const struct ks_metric_histogram *histogram);
