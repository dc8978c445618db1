/* count_rows.c - a sheet's rows, with their metrics. It implements ks_count_sheet_take(). */
#include <math.h>

#include "base/text.h"
#include "capture/events/count_sheet.h"

#define CACHE_RESULT_MASK ((uint64_t)0xff << 16)

/* The state of making the rows of one group. */
struct view {
	const struct ks_count_sheet *sheet;
	const struct ks_count_group *group;
	bool totals;
	uint64_t elapsed_ns;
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

static const struct ks_count_cell *cell_of(const struct view *view, size_t event)
{
	const struct ks_count_sheet *sheet = view->sheet;

	return &(sheet->events->specs.items[event].tool ? sheet->tools : view->group)->cells[event];
}

static uint64_t count_of(const struct view *view, size_t event)
{
	const struct ks_count_cell *cell = cell_of(view, event);

	if (view->totals && view->sheet->runs > 1)
		return (uint64_t)round(cell->estimate.value);
	return ks_count_sheet_estimate(view->sheet, view->totals ? cell->total : cell->interval);
}

static double standard_error(struct ks_mean mean, uint64_t count)
{
	return count > 1 ? sqrt(mean.squares / (double)(count - 1) / (double)count) : 0;
}

/* ---- Metrics ---- */

static bool has_same_reach(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
	return a->exclude_host == b->exclude_host && a->exclude_guest == b->exclude_guest &&
	       a->exclude_user == b->exclude_user && a->exclude_kernel == b->exclude_kernel;
}

/* Returns the count of the event that is like @event but for its @config, or with NULL of a clock.
 */
static double count_beside(const struct view *view, size_t event, const uint64_t *config)
{
	const struct ks_event_spec *specs = view->sheet->events->specs.items;
	const struct perf_event_attr *own = &view->sheet->opened[event];

	for (size_t i = 0; i < view->sheet->events->specs.len; i++) {
		const struct perf_event_attr *other = &view->sheet->opened[i];
		bool fits = config ? other->type == own->type && other->config == *config &&
					     has_same_reach(other, own)
				   : is_clock(other);

		if (other->size && fits && !ks_text_compare(specs[i].cgroup, specs[event].cgroup))
			return (double)count_of(view, i);
	}
	return 0;
}

static struct ks_count_metric ratio(double part, double whole, const char *unit, int decimals)
{
	if (whole <= 0)
		return (struct ks_count_metric){ 0 };
	return (struct ks_count_metric){ unit, part / whole, .decimals = decimals };
}

static struct ks_count_metric share(const struct view *view, size_t event, uint64_t of_config,
				    const char *unit)
{
	struct ks_count_metric metric = ratio(100 * (double)count_of(view, event),
					      count_beside(view, event, &of_config), unit, 2);

	metric.is_percent = true;
	return metric;
}

static struct ks_count_metric rate(double count, double clock_ns)
{
	static const char *const units[] = { "/sec", "K/sec", "M/sec", "G/sec" };
	struct ks_count_metric metric = ratio(count * 1e9, clock_ns, units[0], 3);

	for (size_t i = 1; i < KS_ARRAY_LEN(units) && metric.value > 1000; i++) {
		metric.value /= 1000;
		metric.unit = units[i];
	}
	return metric;
}

static struct ks_count_metric metric_of(const struct view *view, size_t event)
{
	static const char *const caches[] = { "of all L1-dcache accesses",
					      "of all L1-icache accesses",
					      "of all LL-cache accesses",
					      "of all dTLB cache accesses",
					      "of all iTLB cache accesses" };
	const struct perf_event_attr *attr = &view->sheet->opened[event];
	bool is_generic = attr->type == PERF_TYPE_HARDWARE;
	double count = (double)count_of(view, event);

	if (is_clock(attr))
		return ratio(count, (double)view->elapsed_ns, "CPUs utilized", 3);
	if (is_generic && attr->config == PERF_COUNT_HW_INSTRUCTIONS)
		return ratio(count,
			     count_beside(view, event, &(uint64_t){ PERF_COUNT_HW_CPU_CYCLES }),
			     "insn per cycle", 2);
	if (is_generic && attr->config == PERF_COUNT_HW_BRANCH_MISSES)
		return share(view, event, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "of all branches");
	if (is_generic && attr->config == PERF_COUNT_HW_CACHE_MISSES)
		return share(view, event, PERF_COUNT_HW_CACHE_REFERENCES, "of all cache refs");
	if (attr->type == PERF_TYPE_HW_CACHE && attr->config & CACHE_RESULT_MASK &&
	    (uint8_t)attr->config < KS_ARRAY_LEN(caches))
		return share(view, event, attr->config & ~CACHE_RESULT_MASK,
			     caches[(uint8_t)attr->config]);

	double clock_ns = count_beside(view, event, NULL);

	/* The clock runs on both sides and in all modes, so only all cycles give a frequency. */
	if (is_generic && attr->config == PERF_COUNT_HW_CPU_CYCLES &&
	    has_same_reach(attr, &(struct perf_event_attr){ 0 }))
		return ratio(count, clock_ns, "GHz", 3);
	return rate(count, clock_ns);
}

/* ---- Rows ---- */

static void fill_numbers(struct ks_count_row *row, const struct view *view, size_t event)
{
	const struct ks_event_spec *spec = &view->sheet->events->specs.items[event];
	const struct ks_count_cell *cell = cell_of(view, event);
	struct ks_counter_reading sum = view->totals ? cell->total : cell->interval;
	uint64_t runs = view->totals ? view->sheet->runs : 1;
	double scale = spec->unit ? spec->scale : is_clock(&spec->attr) ? 1e-6 : 1;

	row->count = count_of(view, event);
	row->amount = (double)row->count * scale;
	row->has_fraction = scale > floor(scale);
	row->raw_count = sum.count / runs;
	row->enabled_ns = sum.enabled_ns / runs;
	row->running_ns = sum.running_ns / runs;
	if (cell->estimate.value > 0)
		row->error_percent =
			100 * standard_error(cell->estimate, runs) / cell->estimate.value;
	if (row->running_ns && !spec->tool && !spec->unit)
		row->metric = metric_of(view, event);
}

static void add_row(struct ks_counts *out, const struct view *view, size_t event)
{
	const struct ks_count_sheet *sheet = view->sheet;
	const struct ks_event_spec *spec = &sheet->events->specs.items[event];
	const struct ks_count_group *group = view->group;
	bool is_supported = sheet->opened && sheet->opened[event].size;
	struct ks_count_row row = {
		.place = &group->place,
		.cpus = spec->tool ? 1 : group->cells[event].cpus ?: group->cpus,
		.event = spec->name,
		.cgroup = spec->cgroup,
		.unit = spec->tool ? "ns" : is_clock(&spec->attr) ? "msec" : spec->unit,
		.side = spec->tool ? "both" : is_supported ? side_of(&sheet->opened[event]) : NULL,
	};

	/* A PMU may serve only some CPUs, and the time of the run is given once. */
	if ((group->is_past && !view->totals) ||
	    (is_supported && sheet->per && !group->cells[event].cpus) ||
	    (spec->tool && sheet->per != KS_PER_VM && group != sheet->groups.items[0]))
		return;
	if (row.side)
		fill_numbers(&row, view, event);
	if (row.count || !sheet->hides_zeroes)
		KS_VEC_PUSH(&out->rows, row);
}

void ks_count_sheet_take(const struct ks_count_sheet *sheet, bool totals, struct ks_counts *out)
{
	/* As in perf, CPUs and threads stand together under each event, and larger units apart. */
	bool by_event = sheet->per == KS_PER_CPU || sheet->per == KS_PER_THREAD;
	size_t events = sheet->events->specs.len, groups = sheet->groups.len;

	out->per = sheet->per;
	out->runs = totals ? sheet->runs : 1;
	out->times = totals ? sheet->total : sheet->interval;
	out->times.elapsed_ns /= out->runs;
	out->elapsed_error_ns = standard_error(sheet->elapsed_ns, out->runs);
	KS_VEC_FOR_EACH(spec, &sheet->events->specs)
		out->has_cgroups |= spec->cgroup != NULL;
	for (size_t i = 0; i < events * groups; i++) {
		struct view view = { sheet, sheet->groups.items[by_event ? i % groups : i / events],
				     totals, out->times.elapsed_ns };

		add_row(out, &view, by_event ? i / groups : i % events);
	}
}
