#include "capture/events/counters.h"

#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/file.h"
#include "capture/events/pmu.h"
#include "capture/events/refusals.h"
#include "capture/host/mediated_pmu.h"

/* These descriptors are left free for the output, /proc, symbol files and annotators. */
#define SPARE_DESCRIPTORS 24

void ks_counters_fini(struct ks_counters *counters)
{
	KS_VEC_FOR_EACH(ring, &counters->rings)
		ks_ring_fini(ring);
	KS_VEC_FOR_EACH(counter, &counters->list)
		close(counter->fd);
	free(counters->rings.items);
	free(counters->list.items);
	ks_map_fini(&counters->leaders);
	*counters = (struct ks_counters){ 0 };
}

bool ks_make_room_for_descriptors(size_t count)
{
	rlim_t needed = count + SPARE_DESCRIPTORS;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return true;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return needed <= limit.rlim_max ||
	       !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 2 * needed, 2 * needed });
}

/* The state of opening one event on all its CPUs and threads. */
struct opening {
	const struct ks_counter_request *request;
	struct perf_event_attr attr;
	struct ks_pmus cores; /* the PMUs of a hybrid CPU, where the event needs them */
	struct ks_attr *opened;
	int last_code;
	bool lacks_some_cores;
};

/* Intel's hybrid CPUs have a PMU for each kind of core, which a generic event has to name. */
static struct perf_event_attr attr_for_core(const struct opening *opening,
					    const struct ks_pmu *core)
{
	struct perf_event_attr attr = opening->attr;

	if (!core || !ks_event_is_of_any_core(opening->request->spec, &attr))
		return attr;
	if (attr.type == PERF_TYPE_RAW)
		attr.type = core->type;
	else
		attr.config |= (uint64_t)core->type << PERF_PMU_TYPE_SHIFT;
	return attr;
}

/* All counters of an event must be alike, so only the first may fall back to a weaker attr. */
static int open_event(struct opening *opening, const struct ks_counter *counter,
		      const struct ks_pmu *core, int leader_fd)
{
	for (;;) {
		struct perf_event_attr attr = attr_for_core(opening, core);
		const char *cgroup = opening->request->spec->cgroup_folder;
		int fd = cgroup ? ks_perf_event_open_cgroup(&attr, cgroup, counter->cpu, leader_fd)
				: ks_perf_event_open(&attr, counter->tid, counter->cpu, leader_fd);

		if (fd >= 0 || opening->opened ||
		    !ks_attr_fall_back(opening->request, counter->tid, fd, &opening->attr))
			return fd;
	}
}

static int add_counter(struct ks_counters *counters, struct opening *opening,
		       struct ks_counter counter, const struct ks_pmu *core, struct ks_attrs *attrs)
{
	const struct ks_event_spec *spec = opening->request->spec;
	uint32_t where = counter.cpu < 0 && core ? ~core->type : (uint32_t)counter.cpu;
	uint64_t place = ks_key_of_pair(where, (uint32_t)counter.tid);
	uintptr_t leader = (uintptr_t)ks_map_get(&counters->leaders, place);

	if (spec->is_member && !leader)
		return 0;
	counter.fd = open_event(opening, &counter, core,
				leader ? counters->list.items[leader - 1].fd : -1);

	bool core_lacks_it = core && counter.fd == -ENOENT;

	/* A thread may end, and a CPU go offline, at any moment. */
	if (counter.fd == -ESRCH || counter.fd == -ENODEV || core_lacks_it) {
		opening->last_code = counter.fd;
		opening->lacks_some_cores |= core_lacks_it;
		return 0;
	}
	KS_TRY(counter.fd);

	opening->opened = opening->opened ?: ks_attrs_add(attrs, &opening->attr, spec->name, false);
	counter.attr = opening->opened;
	ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.id);
	ks_attrs_add_id(attrs, counter.attr, counter.id);
	KS_VEC_PUSH(&counters->list, counter);
	if (!spec->is_member)
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds a number */
		ks_map_put(&counters->leaders, place, (void *)counters->list.len);
	return 0;
}

/* A thread that may run on any CPU needs a counter for each kind of core. */
static int add_place(struct ks_counters *counters, struct opening *opening, struct ks_counter place,
		     struct ks_attrs *attrs)
{
	const struct ks_ints *served = &opening->request->spec->cpus;

	if (place.cpu >= 0 && served->len && !ks_ints_contain(served, place.cpu))
		return 0;
	KS_VEC_FOR_EACH(core, &opening->cores)
		if (place.cpu < 0 || ks_ints_contain(&core->core_cpus, place.cpu))
			KS_TRY(add_counter(counters, opening, place, core, attrs));
	return opening->cores.len ? 0 : add_counter(counters, opening, place, NULL, attrs);
}

static int add_counters(struct ks_counters *counters, struct opening *opening,
			struct ks_attrs *attrs)
{
	KS_VEC_FOR_EACH(tid, opening->request->tids)
		KS_VEC_FOR_EACH(cpu, opening->request->cpus)
			KS_TRY(add_place(counters, opening,
					 (struct ks_counter){ .cpu = *cpu, .tid = *tid }, attrs));
	return opening->opened ? 0 : opening->last_code;
}

static bool is_of_hardware(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;
}

static bool keeps_vms_from_starting(const struct ks_counter_request *request)
{
	return is_of_hardware(&request->attr) && !request->spec->is_uncore &&
	       !request->attr.exclude_guest && ks_kvm_mediates_pmu();
}

/* The counters from @first on are those of @spec. */
static int set_filter(const struct ks_counters *counters, size_t first,
		      const struct ks_event_spec *spec, struct ks_error *err)
{
	for (size_t i = first; spec->filter && i < counters->list.len; i++)
		if (ioctl(counters->list.items[i].fd, PERF_EVENT_IOC_SET_FILTER, spec->filter))
			return ks_fail(err, -EINVAL, "the kernel refuses the filter '%s' of %s; %s",
				       spec->filter, spec->name,
				       spec->aux ? "give addresses and no names, as in 'filter "
						   "0x1000/0x80@/bin/ls'"
						 : "compare fields of its format in "
						   "/sys/kernel/tracing/events with numbers");
	return 0;
}

int ks_counters_open(struct ks_counters *counters, const struct ks_counter_request *request,
		     struct ks_attrs *attrs, struct ks_notes *notes, struct ks_error *err)
{
	struct opening opening = { request, request->attr, .last_code = -ENODEV };
	bool blocks_vms = keeps_vms_from_starting(request);

	if (blocks_vms && request->spec->is_default)
		return ks_fail(err, -ENOENT, "KVM keeps the PMU for its guests; try -e cpu-clock");
	opening.attr.size = sizeof(opening.attr);
	/* A member runs whenever its leader does. */
	if (request->spec->is_member)
		opening.attr.disabled = opening.attr.enable_on_exec = 0;
	else
		ks_map_fini(&counters->leaders);
	if (request->is_bound_to_cores || ks_event_is_of_any_core(request->spec, &opening.attr))
		ks_pmus_init(&opening.cores, request->pmu_folder, true);
	ks_make_room_for_descriptors(counters->list.len + request->cpus->len * request->tids->len);

	size_t first = counters->list.len;
	int code = add_counters(counters, &opening, attrs);

	ks_pmus_fini(&opening.cores);
	if (code)
		return ks_explain_open_failure(request, code, err);
	KS_TRY(set_filter(counters, first, request->spec, err));
	if (opening.attr.exclude_kernel && !request->attr.exclude_kernel)
		ks_warn(notes, "without root, only %s",
			is_of_hardware(&opening.attr)
				? "user space is seen, and no kernel"
				: "the host's user space is seen, and no guest");
	if (blocks_vms)
		ks_warn(notes,
			"while %s is open, no VM with a mediated PMU can start; use -e cpu-clock, "
			"or :H",
			request->spec->name);
	if (opening.lacks_some_cores)
		ks_warn(notes, "some of this CPU's cores have no %s, and are left out",
			request->spec->name);
	return 0;
}

static int map_rings(struct ks_counters *counters, size_t pages)
{
	KS_SCOPED(ks_map) by_cpu = { 0 };
	KS_SCOPED(ks_map) ring_owners = { 0 };

	KS_VEC_FOR_EACH(counter, &counters->list) {
		bool tracks = counter->attr == counters->tracker || counter->attr->perf.text_poke;
		uint64_t ring_key = ks_key_of_pair(tracks, (uint32_t)counter->cpu);
		const struct ks_counter *same_cpu = ks_map_get(&by_cpu, (uint32_t)counter->cpu);
		const struct ks_counter *owner = ks_map_get(&ring_owners, ring_key);

		counter->cpu_index = same_cpu ? same_cpu->cpu_index : by_cpu.len;
		ks_map_put(&by_cpu, (uint32_t)counter->cpu, counter);
		if (!owner) {
			ks_map_put(&ring_owners, ring_key, counter);
			KS_TRY(ks_ring_map(KS_VEC_ADD(&counters->rings), counter->fd,
					   tracks ? counters->tracker_pages : pages));
			counters->sample_rings += !tracks;
		} else if (ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, owner->fd)) {
			return ks_errno();
		}
	}
	return 0;
}

int ks_counters_map(struct ks_counters *counters, size_t pages, bool exact, struct ks_notes *notes,
		    struct ks_error *err)
{
	size_t wanted = pages;
	int ret;

	while ((ret = map_rings(counters, pages))) {
		bool may_shrink = ret == -EPERM || ret == -ENOMEM;

		KS_VEC_FOR_EACH(ring, &counters->rings)
			ks_ring_fini(ring);
		counters->rings.len = counters->sample_rings = 0;
		if (may_shrink && !exact && pages > KS_MAX(counters->tracker_pages, 1))
			pages /= 2;
		else if (may_shrink && counters->tracker_pages > 1)
			counters->tracker_pages /= 2;
		else
			return ks_fail(
				err, ret,
				"cannot map %zu pages for each CPU: %s; use a smaller -m, or "
				"raise `ulimit -l` or kernel.perf_event_mlock_kb",
				pages, strerror(-ret));
	}
	ks_detail(notes, "each CPU's ring has %zu pages%s", pages,
		  pages < wanted ? ", as more memory cannot be locked" : "");
	return 0;
}

void ks_counters_drain(struct ks_counters *counters, struct ks_buf *out)
{
	/* The tracker's rings come last and are drained first, so a task precedes its samples. */
	for (size_t i = counters->rings.len; i--;)
		ks_ring_drain(&counters->rings.items[i], out);
}

void ks_counters_start_tracker(const struct ks_counters *counters)
{
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (counter->attr == counters->tracker)
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
}

static void enable(const struct ks_counters *counters, bool traces)
{
	KS_VEC_FOR_EACH(counter, &counters->list) {
		const struct perf_event_attr *attr = &counter->attr->perf;

		if (attr->disabled && !attr->enable_on_exec && ks_attr_is_aux(attr) == traces)
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
	}
}

void ks_counters_start(struct ks_counters *counters)
{
	enable(counters, false);
	for (size_t i = 0; i < counters->sample_rings; i++)
		ks_ring_skip(&counters->rings.items[i]);
	enable(counters, true);
	counters->is_running = true;
}

void ks_counters_stop(struct ks_counters *counters)
{
	counters->is_running = false;
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (ks_attr_is_aux(&counter->attr->perf))
			ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
	for (size_t i = 0; i < counters->sample_rings; i++)
		ks_ring_seal(&counters->rings.items[i]);
	KS_VEC_FOR_EACH(counter, &counters->list)
		ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
}

struct ks_counter_reading ks_counter_read(const struct ks_counter *counter)
{
	uint64_t format = counter->attr->perf.read_format, values[5] = { 0 }, *next = values;
	struct ks_counter_reading reading = { 0 };

	if (read(counter->fd, values, sizeof(values)) <= 0)
		return reading;
	reading.count = *next++;
	reading.enabled_ns = format & PERF_FORMAT_TOTAL_TIME_ENABLED ? *next++ : 0;
	reading.running_ns = format & PERF_FORMAT_TOTAL_TIME_RUNNING ? *next++ : 0;
	next += !!(format & PERF_FORMAT_ID);
	reading.lost = format & PERF_FORMAT_LOST ? *next : 0;
	return reading;
}
