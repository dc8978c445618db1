#include "capture/events/tally.h"

#include "base/clock.h"

void ks_tally_fini(struct ks_tally *tally)
{
	free(tally->readings.items);
	free(tally->attrs.items);
	ks_counters_fini(&tally->counters);
	ks_header_fini(&tally->header);
	ks_target_fini(&tally->target);
}

static void add_defaults(struct ks_event_list *events, const char *names)
{
	KS_AUTO_FREE char *copy = ks_strdup(names);
	struct ks_error unavailable;

	for (char *rest = copy, *name; (name = strsep(&rest, " "));)
		if (!ks_event_list_parse(events, name, &unavailable))
			events->specs.items[events->specs.len - 1].is_default = true;
}

void ks_tally_add_default_events(struct ks_event_list *events)
{
	add_defaults(events, "task-clock context-switches cpu-migrations page-faults cycles "
			     "instructions branches branch-misses kvm:kvm_exit");
}

void ks_tally_add_detailed_events(struct ks_event_list *events, unsigned int level)
{
	static const char *const levels[] = {
		"L1-dcache-loads L1-dcache-load-misses LLC-loads LLC-load-misses",
		("L1-icache-loads L1-icache-load-misses dTLB-loads dTLB-load-misses iTLB-loads "
		 "iTLB-load-misses"),
		"L1-dcache-prefetches L1-dcache-prefetch-misses",
	};

	for (size_t i = 0; i < KS_MIN(level, KS_ARRAY_LEN(levels)); i++)
		add_defaults(events, levels[i]);
}

static bool group_needs_cores(const struct ks_event_list *events, const struct ks_event_spec *spec)
{
	while (spec->is_member)
		spec--;
	for (size_t i = ks_event_list_group_size(events, (size_t)(spec - events->specs.items));
	     i--;)
		if (ks_event_is_of_any_core(&spec[i], &spec[i].attr))
			return true;
	return false;
}

static int open_event(struct ks_tally *tally, const struct ks_event_spec *spec,
		      const struct ks_tally_options *options, struct ks_notes *notes,
		      struct ks_error *err)
{
	const struct ks_target *target = &tally->target;
	/* An uncore PMU cannot count by task. */
	bool by_thread = ks_target_is_by_thread(target) && !(spec->is_uncore && spec->cpus.len);
	struct ks_counter_request request = {
		.spec = spec,
		.attr = spec->attr,
		.cpus = by_thread ? &ks_any_one : &target->cpus,
		.tids = by_thread ? &target->tids : &ks_any_one,
		.is_bound_to_cores = by_thread && group_needs_cores(tally->events, spec),
		.pmu_folder = tally->events->pmu_folder,
	};
	struct ks_attrs *attrs = &tally->header.attrs;
	size_t before = attrs->list.len;

	ks_event_choose_sides(spec, options->host, options->guest, &request.attr);
	request.attr.sample_period = request.attr.freq = 0;
	request.attr.precise_ip = 0; /* x86 refuses it where no sample is taken */
	request.attr.sample_type = PERF_SAMPLE_IDENTIFIER;
	request.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	request.attr.disabled = 1;
	request.attr.inherit = by_thread && target->follows_children;
	request.attr.enable_on_exec = by_thread && target->starts_at_exec && !options->is_delayed;

	int ret = ks_counters_open(&tally->counters, &request, attrs, notes, err);
	bool is_missing = attrs->list.len == before && !spec->is_member &&
			  (ret == -ENOENT || (ret == -EACCES && spec->is_default && spec->format));

	if (is_missing && !spec->is_default)
		ks_detail(notes, "%s", err->msg);
	KS_VEC_PUSH(&tally->attrs, ret ? NULL : attrs->list.items[before]);
	return is_missing ? 0 : ret;
}

static int choose_target(struct ks_target *target, struct ks_target_spec spec, struct ks_error *err)
{
	KS_SCOPED(ks_vms) vms = { 0 };

	if (spec.cpus.len && ks_target_spec_names_tasks(&spec))
		return ks_fail(err, -EINVAL, "count either on CPUs, with -C, or on tasks");
	/* Counts cannot be filtered afterwards, so a VM has to be there from the start. */
	if (spec.vms.len) {
		spec.all_cpus = false;
		spec.command_pid = 0;
		ks_vms_scan(&vms);
	}
	return ks_target_init(target, &spec, &vms, err);
}

static int open_events(struct ks_tally *tally, const struct ks_tally_options *options,
		       struct ks_notes *notes, struct ks_error *err)
{
	bool has_leader = false;

	ks_counters_fini(&tally->counters);
	ks_attrs_fini(&tally->header.attrs);
	tally->header.attrs = (struct ks_attrs){ 0 };
	tally->attrs.len = 0;
	KS_VEC_FOR_EACH(event, &tally->events->specs) {
		if (event->tool || (event->is_member && !has_leader))
			KS_VEC_PUSH(&tally->attrs, NULL);
		else
			KS_TRY(open_event(tally, event, options, notes, err));
		if (!event->is_member)
			has_leader = tally->attrs.items[tally->attrs.len - 1];
	}
	/* With nothing to count, @err still holds the last event's failure. */
	return tally->counters.list.len || options->may_lack_all ? 0 : -ENOENT;
}

int ks_tally_open(struct ks_tally *tally, const struct ks_tally_options *options,
		  struct ks_notes *notes, struct ks_error *err)
{
	tally->events = options->events;
	KS_TRY(choose_target(&tally->target, options->target, err));
	do
		KS_TRY(open_events(tally, options, notes, err));
	while (ks_target_has_grown(&tally->target, notes));
	return 0;
}

void ks_tally_start(struct ks_tally *tally)
{
	tally->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	ks_counters_start(&tally->counters);
}

static bool share_reading(const struct ks_counter *a, const struct ks_counter *b)
{
	return a->attr == b->attr && a->cpu == b->cpu && a->tid == b->tid;
}

static void list_readings(struct ks_tally *tally)
{
	size_t event = 0;

	KS_VEC_FOR_EACH(counter, &tally->counters.list) {
		while (tally->attrs.items[event] != counter->attr)
			event++;
		if (counter == tally->counters.list.items || !share_reading(counter - 1, counter))
			KS_VEC_PUSH(&tally->readings,
				    (struct ks_tally_reading){ counter, .event = event });
	}
}

/* A thread's counters on a hybrid CPU were enabled together and ran by turns, so they add up. */
static struct ks_counter_reading read_place(const struct ks_counters *counters,
					    const struct ks_counter *first)
{
	const struct ks_counter *end = counters->list.items + counters->list.len;
	struct ks_counter_reading sum = ks_counter_read(first);

	for (const struct ks_counter *next = first + 1; next < end && share_reading(first, next);
	     next++) {
		struct ks_counter_reading more = ks_counter_read(next);

		sum.count += more.count;
		sum.running_ns = KS_MIN(sum.running_ns + more.running_ns, sum.enabled_ns);
	}
	return sum;
}

/* A pinned event that has lost the PMU reads as nothing, which must not count backwards. */
static uint64_t advance(uint64_t *value, uint64_t now)
{
	uint64_t growth = now - KS_MIN(now, *value);

	*value += growth;
	return growth;
}

void ks_tally_read(struct ks_tally *tally)
{
	if (!tally->read_count++)
		list_readings(tally);
	KS_VEC_FOR_EACH(reading, &tally->readings) {
		struct ks_counter_reading now = read_place(&tally->counters, reading->counter);

		reading->growth.count = advance(&reading->value.count, now.count);
		reading->growth.enabled_ns = advance(&reading->value.enabled_ns, now.enabled_ns);
		reading->growth.running_ns = advance(&reading->value.running_ns, now.running_ns);
	}
}

void ks_tally_stop(struct ks_tally *tally)
{
	ks_counters_stop(&tally->counters);
	tally->elapsed_ns = ks_clock_ns(CLOCK_MONOTONIC) - tally->start_ns;
	ks_tally_read(tally);
}
