#include "capture/record/late_cpus.h"

#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/events/preamble.h"
#include "capture/host/online_cpus.h"
#include "capture/host/uevents.h"
#include "perfdata/format/record.h"

#define CPU_ONLINE "online@/devices/system/cpu/cpu"

/* perf_event's clock may lag the monotonic one by a fixed time, plus 1 part in CLOCK_DRIFT. */
#define CLOCK_LAG_NS (250 * KS_NS_PER_MS)
#define CLOCK_DRIFT 100

/* A recording lists its ids at its start, so a late CPU's records borrow ids from that list. */
struct late_cpu {
	int32_t cpu;
	uint32_t arrivals;
	struct ks_counters counters;
	struct ks_attrs attrs;
	struct ks_map originals; /* by id: the recorder's counter whose id is used */
};

struct ks_late_cpus {
	struct ks_sampling *sampling;
	int uevents_fd;
	uint64_t start_ns;
	KS_VEC(struct late_cpu) cpus;
};

struct ks_late_cpus *ks_late_cpus_new(struct ks_sampling *sampling)
{
	struct ks_late_cpus *late = KS_NEW(struct ks_late_cpus);

	late->sampling = sampling;
	late->uevents_fd = ks_uevents_open();
	return late;
}

static void late_cpu_fini(struct late_cpu *cpu)
{
	ks_counters_fini(&cpu->counters);
	ks_attrs_fini(&cpu->attrs);
	ks_map_fini(&cpu->originals);
}

void ks_late_cpus_free(struct ks_late_cpus *late)
{
	if (!late)
		return;
	KS_VEC_FOR_EACH(cpu, &late->cpus)
		late_cpu_fini(cpu);
	free(late->cpus.items);
	ks_auto_close(&late->uevents_fd);
	free(late);
}

void ks_late_cpus_start(struct ks_late_cpus *late)
{
	late->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	if (late->uevents_fd >= 0 && ks_sampling_wake_on(late->sampling, late->uevents_fd, NULL))
		ks_detail(late->sampling->notes, "new CPUs are noticed late");
}

static void replace_id(const struct late_cpu *cpu, uint8_t *at)
{
	const struct ks_counter *original = ks_map_get(&cpu->originals, ks_load_u64(at, false));

	if (original)
		memcpy(at, &original->id, sizeof(original->id));
}

/* PERF_SAMPLE_IDENTIFIER puts the id first in a sample, and last in any other record. */
static void replace_ids(const struct late_cpu *cpu, struct ks_buf *records, size_t from)
{
	for (size_t at = from, size; at < records->len; at += size) {
		uint8_t *record = records->items + at;
		uint32_t type = ks_load_u32(record, false);

		size = ks_record_size(record, false);
		if (type == PERF_RECORD_SAMPLE || type == PERF_RECORD_LOST)
			replace_id(cpu, record + KS_RECORD_HEADER_BYTES);
		if (type != PERF_RECORD_SAMPLE)
			replace_id(cpu, record + size - sizeof(uint64_t));
	}
}

static void drain(struct late_cpu *cpu, bool is_last, struct ks_buf *out)
{
	size_t start = out->len;

	if (is_last)
		ks_counters_stop(&cpu->counters);
	ks_counters_drain(&cpu->counters, out);
	if (is_last)
		ks_describe_losses(out, &cpu->counters);
	replace_ids(cpu, out, start);
}

static struct late_cpu *find(const struct ks_late_cpus *late, int32_t number)
{
	KS_VEC_FOR_EACH(cpu, &late->cpus)
		if (cpu->cpu == number)
			return cpu;
	return NULL;
}

static bool is_chosen(const struct ks_late_cpus *late, int32_t cpu)
{
	const struct ks_ints *chosen = &late->sampling->options->target.cpus;

	return !chosen->len || ks_ints_contain(chosen, cpu);
}

/*
 * Returns the event of @counter if it must be opened on @cpu, or NULL. Events of tasks survive
 * hotplug, and the kernel moves uncore events to another CPU.
 */
static const struct ks_event_spec *spec_to_reopen(const struct ks_late_cpus *late,
						  const struct ks_counter *counter, int32_t cpu)
{
	static const struct ks_event_spec tracker = { .name = "dummy:u", .whole_host = true };
	size_t index = counter->attr->index;
	const struct ks_event_spec *spec = index < late->sampling->events->specs.len
						   ? &late->sampling->events->specs.items[index]
						   : &tracker;

	if (spec->aux && counter->tid < 0 && is_chosen(late, cpu))
		ks_warn(late->sampling->notes, "CPU %d came online, and is left out of the trace",
			cpu);
	if (spec->aux || counter->tid >= 0 ||
	    (spec->cpus.len && !ks_ints_contain(&spec->cpus, cpu)) ||
	    (spec->cpus.len && spec->is_uncore))
		return NULL;
	return spec->whole_host || is_chosen(late, cpu) ? spec : NULL;
}

static int open_events(const struct ks_late_cpus *late, struct late_cpu *cpu, struct ks_error *err)
{
	const struct ks_counters *own = &late->sampling->counters;
	const struct ks_attr *last = NULL;

	KS_VEC_FOR_EACH(model, &own->list) {
		struct ks_counter_request request = {
			.spec = spec_to_reopen(late, model, cpu->cpu),
			.attr = model->attr->perf,
			.cpus = &(struct ks_ints){ .items = &cpu->cpu, .len = 1 },
			.tids = &ks_any_one,
		};

		if (!request.spec)
			continue;
		/* The uevent may be older than the recorder's own events, which then still run. */
		if (model->cpu == cpu->cpu)
			ioctl(model->fd, PERF_EVENT_IOC_DISABLE, 0);
		if (model->attr == last)
			continue;
		last = model->attr;
		KS_TRY(ks_counters_open(&cpu->counters, &request, &cpu->attrs, NULL, err));

		const struct ks_counter *opened =
			&cpu->counters.list.items[cpu->counters.list.len - 1];

		ks_map_put(&cpu->originals, opened->id, model);
		if (model->attr == own->tracker)
			cpu->counters.tracker = opened->attr;
	}
	cpu->counters.tracker_pages = own->tracker_pages;
	KS_TRY(ks_counters_map(&cpu->counters, own->rings.items[0].size / (size_t)getpagesize(),
			       false, NULL, err));
	KS_VEC_FOR_EACH(ring, &cpu->counters.rings)
		KS_TRY(ks_sampling_wake_on(late->sampling, ring->fd, err));
	ks_counters_start(&cpu->counters);
	return 0;
}

static void add_cpu(struct ks_late_cpus *late, int32_t number, struct ks_buf *out)
{
	struct ks_notes *notes = late->sampling->notes;
	struct late_cpu *cpu = find(late, number) ?: KS_VEC_ADD(&late->cpus);
	struct ks_error err;

	drain(cpu, true, out);
	late_cpu_fini(cpu);
	*cpu = (struct late_cpu){ .cpu = number, .arrivals = cpu->arrivals + 1 };
	if (open_events(late, cpu, &err))
		ks_warn(notes, "CPU %d came online, and is left out: %s", number, err.msg);
	else if (cpu->counters.list.len && is_chosen(late, number))
		ks_warn(notes, "CPU %d came online; what it ran in its first moment is missing",
			number);
}

void ks_late_cpus_round(struct ks_late_cpus *late, struct ks_buf *out)
{
	struct ks_uevent uevent;
	int32_t number;

	for (int got; late->uevents_fd >= 0 && (got = ks_uevents_next(late->uevents_fd, &uevent));)
		if (got > 0 && ks_starts_with(uevent.text, CPU_ONLINE) &&
		    ks_parse_s32(uevent.text + strlen(CPU_ONLINE), &number))
			add_cpu(late, number, out);
	KS_VEC_FOR_EACH(cpu, &late->cpus)
		drain(cpu, false, out);
}

void ks_late_cpus_describe_losses(struct ks_late_cpus *late, struct ks_buf *out)
{
	KS_VEC_FOR_EACH(cpu, &late->cpus) {
		size_t start = out->len;

		ks_describe_losses(out, &cpu->counters);
		replace_ids(cpu, out, start);
	}
}

bool ks_late_cpus_get(const struct ks_late_cpus *late, size_t index, struct ks_late_cpu *out)
{
	if (index >= late->cpus.len)
		return false;

	const struct late_cpu *cpu = &late->cpus.items[index];

	*out = (struct ks_late_cpu){ cpu->cpu, cpu->arrivals, &cpu->counters };
	return true;
}

/* A dead event's enabled time stands still, which reveals a CPU whose uevent was missed. */
static bool was_interrupted(const struct ks_late_cpus *late, int32_t cpu)
{
	const struct ks_counters *own = &late->sampling->counters;
	uint64_t elapsed_ns = ks_clock_ns(CLOCK_MONOTONIC) - late->start_ns;

	KS_VEC_FOR_EACH(counter, &own->list)
		if (counter->attr == own->tracker && counter->cpu == cpu && counter->tid < 0)
			return ks_counter_read(counter).enabled_ns + CLOCK_LAG_NS <
			       elapsed_ns - elapsed_ns / CLOCK_DRIFT;
	return false;
}

static void note_left_out(const struct ks_late_cpus *late)
{
	const struct ks_target *target = late->sampling->target;
	KS_SCOPED(ks_ints) online = { 0 };

	ks_online_cpus(&online);
	KS_VEC_FOR_EACH(cpu, &online) {
		bool is_new = !ks_ints_contain(&target->online_cpus, *cpu);
		bool left_out = find(late, *cpu) ? is_new && ks_target_is_by_thread(target)
						 : is_new || was_interrupted(late, *cpu);

		if (left_out && is_chosen(late, *cpu))
			ks_warn(late->sampling->notes,
				"CPU %d came online meanwhile, and was left out", *cpu);
	}
}

void ks_late_cpus_finish(struct ks_late_cpus *late, struct ks_buf *out)
{
	note_left_out(late);
	KS_VEC_FOR_EACH(cpu, &late->cpus) {
		drain(cpu, true, out);
		late_cpu_fini(cpu);
	}
	late->cpus.len = 0;
	ks_auto_close(&late->uevents_fd);
	late->uevents_fd = -1;
}
