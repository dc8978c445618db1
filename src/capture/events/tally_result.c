/* tally_result.c - shows a tally. It implements ks_tally_result(). */
#include <inttypes.h>

#include "capture/events/tally.h"

enum { COUNT, AMOUNT, SHOWN, UNIT, NAME, SIDE, RATE, SHARE, RAW, ENABLED, RUNNING, COLUMNS };

static const struct ks_column columns[COLUMNS] = {
	[COUNT] = { .key = "count", .type = KS_COUNT },
	[AMOUNT] = { .key = "amount", .type = KS_REAL },
	[SHOWN] = { .title = "Count", .type = KS_TEXT },
	[UNIT] = { .key = "unit", .type = KS_TEXT },
	[NAME] = { .key = "name", .title = "Event", .type = KS_TEXT },
	[SIDE] = { .key = "side", .title = "In", .type = KS_TEXT },
	[RATE] = { .key = "per_second", .title = "Per second", .type = KS_REAL },
	[SHARE] = { .title = "Counted", .type = KS_PERCENT },
	[RAW] = { .key = "raw_count", .type = KS_COUNT },
	[ENABLED] = { .key = "enabled_ns", .type = KS_NS },
	[RUNNING] = { .key = "running_ns", .type = KS_NS },
};

static bool is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;
}

/* Only a core's PMU is switched at the guest's entry and exit. The kernel's events ignore :G. */
static const char *side_of(const struct perf_event_attr *attr)
{
	if (is_clock(attr))
		return "both";
	if (attr->type == PERF_TYPE_SOFTWARE || attr->type == PERF_TYPE_TRACEPOINT ||
	    attr->exclude_guest)
		return "host";
	return attr->exclude_host ? "guest" : "both";
}

/* Where more events share the PMU than it has counters, each is scaled up to the whole time. */
static uint64_t estimate(struct ks_counter_reading total)
{
	if (!total.running_ns || total.running_ns >= total.enabled_ns)
		return total.count;
	return (uint64_t)((unsigned __int128)total.count * total.enabled_ns / total.running_ns);
}

static void fill_counts(struct ks_cell *row, const struct ks_event_spec *spec, uint64_t count,
			uint64_t elapsed_ns, struct ks_buf *shown)
{
	const char *unit = is_clock(&spec->attr) ? "msec" : spec->unit;
	double amount = (double)count * (spec->unit ? spec->scale : unit ? 1e-6 : 1);

	row[COUNT] = ks_number(count);
	row[AMOUNT] = ks_real(amount);
	row[UNIT] = ks_text(unit);
	row[RATE] = ks_real(amount * 1e9 / (double)(elapsed_ns ?: 1));
	if (unit)
		ks_buf_format(shown, "%15.2f %s", amount, unit);
	else
		ks_buf_format(shown, "%15" PRIu64, count);
}

static void add_event(struct ks_table *table, const struct ks_tally *tally, size_t event)
{
	const struct ks_event_spec *spec = &tally->events.specs.items[event];
	const struct ks_attr *attr = tally->attrs.items[event];
	struct ks_counter_reading total = ks_tally_total(tally, event);
	struct ks_cell row[COLUMNS] = { [NAME] = ks_text(spec->name) };
	KS_SCOPED(ks_buf) shown = { 0 };

	if (!attr)
		ks_buf_format(&shown, "%15s", "<not supported>");
	else if (total.enabled_ns && !total.running_ns)
		ks_buf_format(&shown, "%15s", "<not counted>");
	else
		fill_counts(row, spec, estimate(total), tally->elapsed_ns, &shown);
	row[SHOWN] = ks_text(ks_buf_text(&shown));
	if (attr) {
		row[SIDE] = ks_text(side_of(&attr->perf));
		row[SHARE] = total.enabled_ns ? ks_percent(total.running_ns, total.enabled_ns)
					      : ks_unknown();
		row[RAW] = ks_number(total.count);
		row[ENABLED] = ks_number(total.enabled_ns);
		row[RUNNING] = ks_number(total.running_ns);
	}
	ks_table_add_row(table, row);
}

struct ks_result *ks_tally_result(const struct ks_tally *tally)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_table *table = ks_section_add_table(top, "events", columns, COLUMNS);

	for (size_t i = 0; i < tally->events.specs.len; i++)
		add_event(table, tally, i);
	ks_section_fact(top, "elapsed_ns", NULL, KS_NS, ks_number(tally->elapsed_ns));
	ks_section_footer(top, "%.6f seconds time elapsed", (double)tally->elapsed_ns / 1e9);
	return result;
}
