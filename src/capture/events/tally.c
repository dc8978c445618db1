#include "capture/events/tally.h"

#include "base/clock.h"
#include "capture/host/diagnosis.h"

void ks_tally_fini(struct ks_tally *tally)
{
	free(tally->readings.items);
	free(tally->attrs.items);
	ks_counters_fini(&tally->counters);
	ks_header_fini(&tally->header);
	ks_target_fini(&tally->target);
	ks_event_list_fini(&tally->events);
}

void ks_tally_add_default_events(struct ks_event_list *events)
{
	static const char *const names[] = {
		"task-clock",	"context-switches", "cpu-migrations", "page-faults",  "cycles",
		"instructions", "branches",	    "branch-misses",  "kvm:kvm_exit",
	};
	struct ks_error unavailable;

	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (!ks_event_list_parse(events, names[i], &unavailable))
			events->specs.items[events->specs.len - 1].is_default = true;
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
		      struct perf_event_attr attr, struct ks_notes *notes, struct ks_error *err)
{
	const struct ks_target *target = &tally->target;
	/* An uncore PMU cannot count by task. */
	bool by_thread = ks_target_is_by_thread(target) && !(spec->is_uncore && spec->cpus.len);
	struct ks_counter_request request = {
		.spec = spec,
		.attr = attr,
		.cpus = by_thread ? &ks_any_one : &target->cpus,
		.tids = by_thread ? &target->tids : &ks_any_one,
		.is_bound_to_cores = by_thread && group_needs_cores(&tally->events, spec),
		.pmu_folder = tally->events.pmu_folder,
	};
	struct ks_attrs *attrs = &tally->header.attrs;
	size_t before = attrs->list.len;

	request.attr.sample_period = request.attr.freq = 0;
	request.attr.precise_ip = 0; /* x86 refuses it where no sample is taken */
	request.attr.sample_type = PERF_SAMPLE_IDENTIFIER;
	request.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	request.attr.disabled = 1;
	request.attr.inherit = by_thread && target->follows_children;
	request.attr.enable_on_exec = by_thread && target->starts_at_exec;

	int ret = ks_counters_open(&tally->counters, &request, attrs, notes, err);
	bool is_missing = attrs->list.len == before && !spec->is_member &&
			  (ret == -ENOENT || (ret == -EACCES && spec->is_default && spec->format));

	KS_VEC_PUSH(&tally->attrs, ret ? NULL : attrs->list.items[before]);
	return is_missing ? 0 : ret;
}

static int choose_target(struct ks_target *target, struct ks_target_spec spec, struct ks_error *err)
{
	KS_SCOPED(ks_vms) vms = { 0 };

	if (spec.cpus.len && (spec.pids.len || spec.tids.len || spec.vms.len))
		return ks_fail(err, -EINVAL, "count either on CPUs, with -C, or on tasks");
	/* Counts cannot be filtered afterwards, so a VM has to be there from the start. */
	if (spec.vms.len) {
		spec.all_cpus = false;
		spec.command_pid = 0;
		ks_vms_scan(&vms);
	}
	return ks_target_init(target, &spec, &vms, err);
}

static int open_events(struct ks_tally *tally, bool host, bool guest, struct ks_notes *notes,
		       struct ks_error *err)
{
	bool has_leader = false;

	ks_counters_fini(&tally->counters);
	ks_attrs_fini(&tally->header.attrs);
	tally->header.attrs = (struct ks_attrs){ 0 };
	tally->attrs.len = 0;
	KS_VEC_FOR_EACH(event, &tally->events.specs) {
		struct perf_event_attr attr = event->attr;

		ks_event_choose_sides(event, host, guest, &attr);
		if (event->is_member && !has_leader)
			KS_VEC_PUSH(&tally->attrs, NULL);
		else
			KS_TRY(open_event(tally, event, attr, notes, err));
		has_leader = tally->attrs.items[tally->attrs.len - 1];
	}
	/* With nothing to count, @err still holds the last event's failure. */
	return tally->counters.list.len ? 0 : -ENOENT;
}

int ks_tally_open(struct ks_tally *tally, const struct ks_target_spec *spec, bool host, bool guest,
		  struct ks_notes *notes, struct ks_error *err)
{
	KS_TRY(choose_target(&tally->target, *spec, err));
	do
		KS_TRY(open_events(tally, host, guest, notes, err));
	while (ks_target_has_grown(&tally->target, notes));
	return 0;
}

void ks_tally_start(struct ks_tally *tally)
{
	tally->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	ks_counters_start(&tally->counters);
}

/* A thread's counters on a hybrid CPU were enabled together and ran by turns, so they add up. */
static void add_reading(struct ks_tally *tally, const struct ks_counter *counter)
{
	struct ks_counter_reading value = ks_counter_read(counter);
	struct ks_tally_reading *last =
		tally->readings.len ? &tally->readings.items[tally->readings.len - 1] : NULL;

	if (last && last->counter->attr == counter->attr && last->counter->cpu == counter->cpu &&
	    last->counter->tid == counter->tid) {
		last->value.count += value.count;
		last->value.running_ns =
			KS_MIN(last->value.running_ns + value.running_ns, last->value.enabled_ns);
	} else {
		KS_VEC_PUSH(&tally->readings, (struct ks_tally_reading){ counter, value });
	}
}

void ks_tally_stop(struct ks_tally *tally)
{
	ks_counters_stop(&tally->counters);
	tally->elapsed_ns = ks_clock_ns(CLOCK_MONOTONIC) - tally->start_ns;
	KS_VEC_FOR_EACH(counter, &tally->counters.list)
		add_reading(tally, counter);
}

struct ks_counter_reading ks_tally_total(const struct ks_tally *tally, size_t event)
{
	struct ks_counter_reading total = { 0 };

	KS_VEC_FOR_EACH(reading, &tally->readings) {
		if (reading->counter->attr != tally->attrs.items[event])
			continue;
		total.count += reading->value.count;
		total.enabled_ns += reading->value.enabled_ns;
		total.running_ns += reading->value.running_ns;
	}
	return total;
}

void ks_tally_note_silence(const struct ks_tally *tally, struct ks_notes *notes)
{
	bool wants_guests = false, saw_guests = false;

	for (size_t i = 0; i < tally->attrs.len; i++) {
		const struct ks_attr *attr = tally->attrs.items[i];
		bool counted = ks_tally_total(tally, i).count;

		if (attr && !counted && !strcmp(attr->name, "kvm:kvm_exit") &&
		    ks_kvm_back_end_is_pvm()) {
			KS_AUTO_FREE char *cause = ks_explain_no_exits(0);

			ks_warn(notes, "no exit was counted: %s", cause);
		}
		if (attr && attr->perf.exclude_host && attr->perf.type != PERF_TYPE_SOFTWARE) {
			wants_guests = true;
			saw_guests |= counted;
		}
	}
	if (wants_guests && !saw_guests)
		ks_warn(notes,
			"hardware events count only in guests, and nothing was counted there; "
			"choose a busy VM, or add --host");
}
