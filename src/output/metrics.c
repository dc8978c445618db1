#include "output/metrics.h"

#include <inttypes.h>

#include "base/histogram.h"
#include "base/text.h"

/* Buckets are fine where most exits fall, then coarse. `le` is spelled as Go's client spells it. */
static const struct {
	uint64_t limit_ns;
	const char *le;
} buckets[KS_METRIC_BUCKETS] = {
	{ 1u << 10, "1.024e-06" },   { 1u << 11, "2.048e-06" },	  { 1u << 12, "4.096e-06" },
	{ 1u << 13, "8.192e-06" },   { 1u << 14, "1.6384e-05" },  { 1u << 15, "3.2768e-05" },
	{ 1u << 16, "6.5536e-05" },  { 1u << 18, "0.000262144" }, { 1u << 20, "0.001048576" },
	{ 1u << 22, "0.004194304" }, { 1u << 24, "0.016777216" }, { 1u << 26, "0.067108864" },
	{ 1u << 28, "0.268435456" }, { 1u << 30, "1.073741824" }, { UINT64_MAX, "+Inf" },
};

void ks_metric_histogram_add(struct ks_metric_histogram *sum, const struct ks_histogram *more)
{
	struct ks_histogram_buckets fine = ks_histogram_buckets(more);
	size_t into = 0;

	for (uint32_t i = 0; i < fine.len; i++) {
		while (ks_histogram_bucket_start(fine.first + i) >= buckets[into].limit_ns)
			into++;
		sum->counts[into] += fine.counts[i];
	}
	sum->sum_ns += more->sum;
}

static size_t cut_length(const char *text)
{
	size_t len = strnlen(text, KS_MAX_LABEL_BYTES);

	/* The cut must not split a UTF-8 character, which has at most three continuation bytes. */
	while (len > KS_MAX_LABEL_BYTES - 3 && (text[len] & 0xc0) == 0x80)
		len--;
	return len;
}

char *ks_metric_labels(const char *labels, const char *name, const char *untrusted)
{
	KS_AUTO_FREE char *cut = ks_strndup(untrusted, cut_length(untrusted));
	KS_SCOPED(ks_buf) printable = { 0 };
	KS_SCOPED(ks_buf) value = { 0 };

	for (const char *at = ks_text_printable(&printable, cut); *at; at++) {
		if (*at == '\\' || *at == '"')
			ks_buf_u8(&value, '\\');
		ks_buf_u8(&value, (uint8_t)*at);
	}
	return ks_format("%s%s%s=\"%s\"", labels ?: "", labels ? "," : "", name,
			 ks_buf_text(&value));
}

char *ks_metric_number_label(const char *labels, const char *name, int32_t number)
{
	KS_AUTO_FREE char *digits = ks_format("%d", number);

	return ks_metric_labels(labels, name, number < 0 ? "unknown" : digits);
}

struct ks_metric ks_metric_begin(struct ks_buf *out, const char *name, const char *type,
				 const char *help)
{
	ks_buf_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
	return (struct ks_metric){ out, name };
}

static void put_series(struct ks_metric metric, const char *suffix, const char *labels)
{
	if (labels)
		ks_buf_format(metric.out, "%s%s{%s} ", metric.name, suffix, labels);
	else
		ks_buf_format(metric.out, "%s%s ", metric.name, suffix);
}

/* Integer formatting neither rounds nor depends on the locale. */
static void put_seconds(struct ks_buf *out, uint64_t time_ns)
{
	if (time_ns)
		ks_buf_format(out, "%" PRIu64 ".%09" PRIu64 "\n", time_ns / KS_NS_PER_S,
			      time_ns % KS_NS_PER_S);
	else
		ks_buf_put(out, "0\n", 2);
}

void ks_metric_count(struct ks_metric metric, const char *labels, uint64_t count)
{
	put_series(metric, "", labels);
	ks_buf_format(metric.out, "%" PRIu64 "\n", count);
}

void ks_metric_seconds(struct ks_metric metric, const char *labels, uint64_t time_ns)
{
	put_series(metric, "", labels);
	put_seconds(metric.out, time_ns);
}

void ks_metric_ratio(struct ks_metric metric, const char *labels, double ratio)
{
	ks_metric_seconds(metric, labels, (uint64_t)(ratio * KS_NS_PER_S));
}

void ks_metric_buckets(struct ks_metric metric, const char *labels,
		       const struct ks_metric_histogram *histogram)
{
	uint64_t count = 0;

	for (size_t i = 0; i < KS_METRIC_BUCKETS; i++) {
		count += histogram->counts[i];
		ks_buf_format(metric.out, "%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", metric.name,
			      labels ?: "", labels ? "," : "", buckets[i].le, count);
	}
	put_series(metric, "_sum", labels);
	put_seconds(metric.out, histogram->sum_ns);
	put_series(metric, "_count", labels);
	ks_buf_format(metric.out, "%" PRIu64 "\n", count);
}
