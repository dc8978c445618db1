#include "output/perf_stat.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"

#define TIME_WIDTH 16
#define COUNT_WIDTH 18
#define MIN_UNIT_WIDTH 4
#define EVENT_WIDTH 32
#define CGROUP_WIDTH 16
#define METRIC_WIDTH 36

static const int place_widths[] = {
	[KS_PER_CPU] = 6,    [KS_PER_CORE] = 18, [KS_PER_CLUSTER] = 20, [KS_PER_DIE] = 12,
	[KS_PER_SOCKET] = 6, [KS_PER_NODE] = 6,	 [KS_PER_THREAD] = 24,	[KS_PER_VM] = 24,
};

/* Returns what stands in for a count, or NULL if there is one. */
static const char *absence_of(const struct ks_count_row *row)
{
	if (!row->side)
		return "<not supported>";
	return row->running_ns ? NULL : "<not counted>";
}

static double running_percent(const struct ks_count_row *row)
{
	return row->enabled_ns ? ks_percent_of(row->running_ns, row->enabled_ns) : 100;
}

static void put_amount(FILE *out, const struct ks_count_row *row, int width)
{
	if (absence_of(row))
		fprintf(out, "%*s", width, absence_of(row));
	else if (row->has_fraction)
		fprintf(out, "%*.2f", width, row->amount);
	else if (row->unit)
		fprintf(out, "%*.0f", width, row->amount);
	else
		fprintf(out, "%*" PRIu64, width, row->count);
}

static void put_seconds(FILE *out, uint64_t ns, int whole_width)
{
	fprintf(out, "%*" PRIu64 ".%09" PRIu64, whole_width, ns / KS_NS_PER_S, ns % KS_NS_PER_S);
}

static void put_time(FILE *out, const struct ks_counts *counts, const char *after)
{
	if (counts->kind != KS_COUNTS_OF_INTERVAL)
		return;
	put_seconds(out, counts->end_ns, TIME_WIDTH - 10);
	fputs(after, out);
}

/* ---- Columns ---- */

static void put_padded(FILE *out, const char *text, int width)
{
	KS_SCOPED(ks_buf) safe = { 0 };
	const char *shown = ks_text_printable(&safe, text ?: "");

	fprintf(out, "%s%*s ", shown, KS_MAX(width - (int)ks_text_width(shown), 0), "");
}

static void put_metric(FILE *out, const struct ks_count_row *row)
{
	const struct ks_count_metric *metric = &row->metric;
	KS_SCOPED(ks_buf) text = { 0 };

	if (metric->unit)
		ks_buf_format(&text, "# %*.*f%s %s", 8 - metric->is_percent, metric->decimals,
			      metric->value, metric->is_percent ? "%" : "", metric->unit);
	if (!ks_text_compare(row->side, "guest"))
		ks_buf_format(&text, "%s in guests", text.len ? "," : "#");
	fprintf(out, "%-*s", METRIC_WIDTH, ks_buf_text(&text));
}

static void put_columns(FILE *out, const struct ks_counts *counts, const struct ks_count_row *row,
			int unit_width)
{
	put_time(out, counts, " ");
	if (counts->per)
		put_padded(out, row->place->label, place_widths[counts->per]);
	if (ks_aggregation_sums_cpus(counts->per))
		fprintf(out, "%4zu ", row->cpus);
	put_amount(out, row, COUNT_WIDTH);
	fputc(' ', out);
	put_padded(out, row->unit, unit_width);
	put_padded(out, row->event, EVENT_WIDTH);
	if (counts->has_cgroups)
		put_padded(out, row->cgroup, CGROUP_WIDTH);
	put_metric(out, row);
	if (row->error_percent > 0)
		fprintf(out, "  ( +-%6.2f%% )", row->error_percent);
	if (row->running_ns != row->enabled_ns)
		fprintf(out, "  (%.2f%%)", running_percent(row));
	fputc('\n', out);
}

static void put_duration(FILE *out, uint64_t ns, const char *what)
{
	put_seconds(out, ns, COUNT_WIDTH - 10);
	fprintf(out, " seconds %s\n", what);
}

/* The mean gets two more digits than its error leaves certain. */
static void put_mean_duration(FILE *out, const struct ks_counts *counts)
{
	double mean = (double)counts->times.elapsed_ns / 1e9,
	       error = counts->elapsed_error_ns / 1e9;
	double shifted = error;
	int decimals = 2;

	for (; shifted < 1 && decimals < 9; decimals++)
		shifted *= 10;
	fprintf(out, "%*.*f +- %.*f seconds time elapsed  ( +-%6.2f%% )\n", COUNT_WIDTH, decimals,
		mean, decimals, error, mean > 0 ? 100 * error / mean : 0);
}

static void put_durations(FILE *out, const struct ks_counts *counts)
{
	if (counts->runs > 1) {
		put_mean_duration(out, counts);
		return;
	}
	put_duration(out, counts->times.elapsed_ns, "time elapsed");
	if (!counts->times.has_usage)
		return;
	fputc('\n', out);
	put_duration(out, counts->times.user_ns, "user");
	put_duration(out, counts->times.system_ns, "sys");
	fputc('\n', out);
}

void ks_render_counts(FILE *out, const struct ks_counts *counts, const char *subject)
{
	bool is_interval = counts->kind == KS_COUNTS_OF_INTERVAL;
	KS_SCOPED(ks_buf) safe = { 0 };
	size_t unit_width = MIN_UNIT_WIDTH;

	if (!is_interval) {
		fprintf(out, "\n Performance counter stats for %s",
			ks_text_printable(&safe, subject));
		if (counts->runs > 1)
			fprintf(out, " (%" PRIu64 " runs)", counts->runs);
		fputs(":\n\n", out);
	}
	KS_VEC_FOR_EACH(row, &counts->rows)
		unit_width = KS_MAX(unit_width, strlen(row->unit ?: ""));
	KS_VEC_FOR_EACH(row, &counts->rows)
		put_columns(out, counts, row, (int)unit_width);
	if (is_interval)
		return;
	if (counts->rows.len)
		fputc('\n', out);
	put_durations(out, counts);
	fputc('\n', out);
}

void ks_render_interval_titles(FILE *out, enum ks_aggregation per)
{
	const char *title = per == KS_PER_THREAD ? "comm-pid"
			    : per == KS_PER_CPU	 ? "CPU"
						 : ks_aggregation_name(per);

	fprintf(out, "#%*s ", TIME_WIDTH - 1, "time");
	if (per)
		put_padded(out, title, place_widths[per]);
	fprintf(out, "%s%*s unit events\n", ks_aggregation_sums_cpus(per) ? "cpus " : "",
		COUNT_WIDTH, "counts");
}

/* ---- Separated fields ---- */

/* A name must not add fields, so a dot stands in for a separator within it. */
static void put_name(FILE *out, const char *name, const char *separator)
{
	KS_SCOPED(ks_buf) safe = { 0 };
	const char *text = ks_text_printable(&safe, name ?: "");

	for (const char *found; (found = strstr(text, separator)); text = found + strlen(separator))
		fprintf(out, "%.*s.", (int)(found - text), text);
	fprintf(out, "%s%s", text, separator);
}

static void put_fields(FILE *out, const struct ks_counts *counts, const struct ks_count_row *row,
		       const char *separator)
{
	KS_SCOPED(ks_buf) safe = { 0 };

	put_time(out, counts, separator);
	if (counts->per >= KS_PER_THREAD)
		put_name(out, row->place->label, separator);
	else if (counts->per)
		fprintf(out, "%s%s", row->place->label, separator);
	if (ks_aggregation_sums_cpus(counts->per))
		fprintf(out, "%zu%s", row->cpus, separator);
	put_amount(out, row, 0);
	/* The event is spelt as it was typed, commas too, since scripts look for it so. */
	fprintf(out, "%s%s%s%s%s", separator, row->unit ?: "", separator,
		ks_text_printable(&safe, row->event), separator);
	if (counts->has_cgroups)
		put_name(out, row->cgroup, separator);
	if (counts->runs > 1)
		fprintf(out, "%.2f%%%s", row->error_percent, separator);
	fprintf(out, "%" PRIu64 "%s%.2f%s", row->running_ns, separator, running_percent(row),
		separator);
	if (row->metric.unit)
		fprintf(out, "%.*f", row->metric.decimals, row->metric.value);
	fprintf(out, "%s%s\n", separator, row->metric.unit ?: "");
}

void ks_render_counts_separated(FILE *out, const struct ks_counts *counts, const char *separator,
				bool marks_summary)
{
	KS_VEC_FOR_EACH(row, &counts->rows) {
		if (marks_summary && counts->kind == KS_COUNTS_AFTER_INTERVALS)
			fprintf(out, "%*s%s", TIME_WIDTH, "summary", separator);
		put_fields(out, counts, row, separator);
	}
}

/* ---- Objects ---- */

static void put_member(FILE *out, const char *key, const char *text, const char *after)
{
	KS_SCOPED(ks_buf) valid = { 0 };
	json_t *string = json_string_nocheck(ks_text_valid_utf8(&valid, text ?: ""));

	fprintf(out, "\"%s\" : ", key);
	json_dumpf(string, out, JSON_ENCODE_ANY);
	fputs(after, out);
	json_decref(string);
}

static void put_object(FILE *out, const struct ks_counts *counts, const struct ks_count_row *row)
{
	KS_AUTO_FREE char *amount = ks_format("%f", row->amount);

	fputc('{', out);
	if (counts->kind == KS_COUNTS_OF_INTERVAL) {
		fputs("\"interval\" : ", out);
		put_seconds(out, counts->end_ns, 0);
		fputs(", ", out);
	}
	if (counts->per == KS_PER_CPU)
		fprintf(out, "\"cpu\" : \"%d\", ", row->place->id);
	else if (counts->per)
		put_member(out, ks_aggregation_name(counts->per), row->place->label, ", ");
	if (ks_aggregation_sums_cpus(counts->per))
		fprintf(out, "\"aggregate-number\" : %zu, ", row->cpus);
	put_member(out, "counter-value", absence_of(row) ?: amount, ", ");
	put_member(out, "unit", row->unit, ", ");
	put_member(out, "event", row->event, ", ");
	if (counts->has_cgroups)
		put_member(out, "cgroup", row->cgroup, ", ");
	if (counts->runs > 1)
		fprintf(out, "\"variance\" : %.2f, ", row->error_percent);
	fprintf(out,
		"\"event-runtime\" : %" PRIu64 ", \"pcnt-running\" : %.2f, \"metric-value\" : %f, ",
		row->running_ns, running_percent(row), row->metric.value);
	put_member(out, "metric-unit", row->metric.unit, "}\n");
}

void ks_render_counts_as_objects(FILE *out, const struct ks_counts *counts)
{
	KS_VEC_FOR_EACH(row, &counts->rows)
		put_object(out, counts, row);
}
