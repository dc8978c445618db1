#include "analysis/exits/exit_diff.h"

#include <math.h>

#include "analysis/exits/exit_lines.h"
#include "kvm/vcpu/vcpu_clock.h"

/* Exits below these limits come and go from run to run, so they never count as regressions. */
#define MIN_COUNT 10
#define MIN_SHARE_PERCENT 1

struct ks_exit_side {
	const char *name;
	const struct ks_kvm_kind *kind;
	struct ks_exits *exits;
	struct ks_exit_lines lines;
	uint64_t vcpu_ns, lost_events;
};

/* The statistics of one exit reason in one of the two recordings. */
struct stats {
	const struct ks_histogram *times;
	double rate, mean_ns; /* the rate is per second of vCPU time */
};

static uint64_t selected_time_ns(const struct ks_vcpu_clock *clock, struct ks_machines *machines,
				 const struct ks_filter *filter)
{
	uint64_t sum_ns = 0;

	KS_MAP_FOR_EACH(slot, &clock->vcpus) {
		const struct ks_watched_vcpu *vcpu = slot->value;

		if (ks_filter_takes_thread(
			    filter, machines,
			    ks_machine_thread(machines, machines->host, vcpu->pid, vcpu->tid)))
			sum_ns += vcpu->watched_ns;
	}
	return sum_ns;
}

static void advance_clock(void *clock, const struct ks_event *ev)
{
	ks_vcpu_clock_add(clock, ev);
}

int ks_exit_side_read(struct ks_session *session, const struct ks_exits_options *options,
		      struct ks_exit_side **out, struct ks_error *err)
{
	KS_AUTO(ks_exit_side) side = KS_NEW(struct ks_exit_side);
	KS_SCOPED(ks_vcpu_clock) clock = { 0 };
	const struct ks_time_range *time = &options->filter->time;
	const struct ks_kvm_arch *arch;
	const struct ks_exit_view *view;

	side->name = ks_recording_name(session->recording);
	KS_TRY(ks_exits_new(session, options, &side->exits, err));
	KS_TRY(ks_kvm_arch_of(session->header, &arch, err));
	ks_vcpu_clock_init(&clock, session->header, arch, time->from_ns, time->to_ns ?: UINT64_MAX);
	ks_session_observe(session, ks_exits_observer(side->exits));
	ks_session_observe(session, (struct ks_observer){ advance_clock, .context = &clock });
	ks_session_run(session);

	const struct ks_exit_table *table = ks_exits_finish(side->exits, &view);

	side->kind = table->kind;
	side->lost_events = view->lost_events;
	side->vcpu_ns = selected_time_ns(&clock, session->machines, options->filter);
	if (!side->vcpu_ns)
		return ks_fail(
			err, -ENODATA,
			"%s: none of the selected vCPUs ran, so there is nothing to compare; "
			"`kvmscope stat report --by vcpu` shows those that did",
			side->name);
	ks_exit_lines_gather(&side->lines, table, view, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS));
	*out = KS_TAKE(side);
	return 0;
}

void ks_exit_side_free(struct ks_exit_side *side)
{
	if (!side)
		return;
	ks_exit_lines_fini(&side->lines);
	ks_exits_free(side->exits);
	free(side);
}

static struct stats stats_of(const struct ks_exit_side *side, const struct ks_histogram *times)
{
	double seconds = (double)side->vcpu_ns / KS_NS_PER_S;

	return (struct stats){ times, (double)times->count / seconds,
			       (double)times->sum / (double)KS_MAX(times->count, 1) };
}

/* The rise is infinite for an exit that is new. */
static double rise_percent(double before, double after)
{
	return before > 0 ? 100 * (after - before) / before : after > 0 ? (double)INFINITY : 0;
}

static struct ks_cell change(double before, double after)
{
	return before > 0 ? ks_real(rise_percent(before, after)) : ks_unknown();
}

static bool is_significant(const struct ks_exit_side *side, const struct ks_exit_line *line)
{
	const struct ks_histogram *busy = &side->lines.busy.durations;

	return line->busy_count >= MIN_COUNT &&
	       (ks_percent_of(line->busy_count, busy->count) >= MIN_SHARE_PERCENT ||
		ks_percent_of(line->busy_ns, busy->sum) >= MIN_SHARE_PERCENT);
}

/* Names what rose over the limit, or returns NULL. Halts are idle time, so they do not count. */
static const char *verdict(const struct ks_exit_side *before, const struct ks_exit_line *old,
			   const struct ks_exit_side *after, const struct ks_exit_line *new,
			   double limit_percent)
{
	if (limit_percent < 0 || !is_significant(after, new))
		return NULL;

	bool rate = rise_percent((double)old->busy_count / (double)before->vcpu_ns,
				 (double)new->busy_count / (double)after->vcpu_ns) > limit_percent;
	bool mean = old->busy_count >= MIN_COUNT &&
		    rise_percent((double)old->busy_ns / (double)old->busy_count,
				 (double)new->busy_ns / (double)new->busy_count) > limit_percent;

	return rate && mean ? "rate and time" : rate ? "rate" : mean ? "time" : NULL;
}

static struct ks_table *add_table(struct ks_section *top, const struct ks_kvm_kind *kind,
				  bool has_limit)
{
	const struct ks_column columns[] = {
		{ "name", kind->title, .type = KS_TEXT },
		{ "count_before", .type = KS_COUNT },
		{ "count_after", .type = KS_COUNT },
		{ "rate_before", "Rate A", .type = KS_REAL, .after = "/s", .decimals = 1 },
		{ "rate_after", "Rate B", .type = KS_REAL, .after = "/s", .decimals = 1 },
		{ "rate_change_percent", "Change", .type = KS_PERCENT, .if_unknown = "new",
		  .with_sign = true },
		{ "mean_before_ns", "Avg A", .type = KS_NS },
		{ "mean_after_ns", "Avg B", .type = KS_NS },
		{ "mean_change_percent", "Change", .type = KS_PERCENT, .with_sign = true },
		{ "p99_before_ns", "p99 A", .type = KS_NS },
		{ "p99_after_ns", "p99 B", .type = KS_NS },
		{ "busy_change_points", "Busy time", .type = KS_PERCENT, .with_sign = true },
		{ "over_limit", has_limit ? "Over limit" : NULL, .type = KS_TEXT,
		  .if_unknown = "" },
		{ .type = KS_REAL }, /* the hidden sort key */
	};

	return ks_section_add_table(top, "rows", columns, KS_ARRAY_LEN(columns));
}

static void add_row(struct ks_table *rows, const struct ks_exit_side *before,
		    const struct ks_exit_line *old, const struct ks_exit_side *after,
		    const struct ks_exit_line *new, const char *over_limit)
{
	struct stats a = stats_of(before, &old->tally.durations);
	struct stats b = stats_of(after, &new->tally.durations);
	double points = ks_percent_of(new->busy_ns, after->vcpu_ns) -
			ks_percent_of(old->busy_ns, before->vcpu_ns);
	const struct ks_cell cells[] = {
		ks_text(old->name ?: new->name),
		ks_number(a.times->count),
		ks_number(b.times->count),
		ks_real(a.rate),
		ks_real(b.rate),
		change(a.rate, b.rate),
		ks_number_if(a.times->count, a.times->sum / KS_MAX(a.times->count, 1)),
		ks_number_if(b.times->count, b.times->sum / KS_MAX(b.times->count, 1)),
		b.times->count ? change(a.mean_ns, b.mean_ns) : ks_unknown(),
		ks_number_if(a.times->count, ks_histogram_percentile(a.times, 99)),
		ks_number_if(b.times->count, ks_histogram_percentile(b.times, 99)),
		ks_real(points),
		ks_text(over_limit),
		ks_real(fabs(points)),
	};

	ks_table_add_row(rows, cells);
}

static void describe_side(struct ks_result *result, const char *key, char letter,
			  const struct ks_exit_side *side)
{
	struct ks_section *section = ks_result_add_section(result, KS_AS_OBJECT, key);
	struct stats all = stats_of(side, &side->lines.all.durations);
	uint64_t busy_ns = side->lines.busy.durations.sum;

	ks_section_fact(section, "file", NULL, KS_TEXT, ks_text(side->name));
	ks_section_fact(section, "vcpu_ns", NULL, KS_NS, ks_number(side->vcpu_ns));
	ks_section_fact(section, "count", NULL, KS_COUNT, ks_number(all.times->count));
	ks_section_fact(section, "rate", NULL, KS_REAL, ks_real(all.rate));
	ks_section_fact(section, "time_ns", NULL, KS_NS, ks_number(all.times->sum));
	ks_section_fact(section, "busy_ns", NULL, KS_NS, ks_number(busy_ns));
	ks_section_fact(section, "lost_events", NULL, KS_COUNT, ks_number(side->lost_events));
	ks_section_heading(ks_result_top(result),
			   "%c: %s, %.3f s of vCPU time, %.1f events/s, %.2f%% busy in them",
			   letter, side->name, (double)side->vcpu_ns / KS_NS_PER_S, all.rate,
			   ks_percent_of(busy_ns, side->vcpu_ns));
}

struct ks_result *ks_exit_diff(const struct ks_exit_side *before, const struct ks_exit_side *after,
			       double limit_percent, size_t *regressions)
{
	static const struct ks_exit_line absent;
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_table *rows = add_table(top, after->kind, limit_percent >= 0);
	KS_SCOPED(ks_map) unmatched = { 0 }; /* of @before's lines, by name */

	*regressions = 0;
	KS_VEC_FOR_EACH(old, &before->lines.list)
		ks_map_put(&unmatched, (uintptr_t)ks_result_text(result, old->name), old);
	KS_VEC_FOR_EACH(new, &after->lines.list) {
		const struct ks_exit_line *old =
			ks_map_remove(&unmatched, (uintptr_t)ks_result_text(result, new->name));
		const char *over_limit = verdict(before, old ?: &absent, after, new, limit_percent);

		add_row(rows, before, old ?: &absent, after, new, over_limit);
		*regressions += over_limit != NULL;
	}
	KS_MAP_FOR_EACH(slot, &unmatched)
		add_row(rows, before, slot->value, after, &absent, NULL);
	ks_table_sort(rows, rows->columns.len - 1, true);

	ks_section_fact(top, "event", NULL, KS_TEXT, ks_text(after->kind->name));
	ks_section_fact(top, "regressions", NULL, KS_COUNT,
			limit_percent < 0 ? ks_unknown() : ks_number(*regressions));
	describe_side(result, "before", 'A', before);
	describe_side(result, "after", 'B', after);
	return result;
}
