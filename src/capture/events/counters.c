#include "capture/events/counters.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/host/pmu.h"

/* Left free for the output, /proc, symbol files and companions. */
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

/* Asks for less, if that may cure @code. The newest features go first. */
static bool settle_for_less(struct perf_event_attr *attr, const struct ks_event_spec *spec,
			    int code, int32_t tid)
{
	if (code == -EINVAL && attr->read_format & PERF_FORMAT_LOST)
		attr->read_format &= ~(uint64_t)PERF_FORMAT_LOST; /* Linux 6.0 */
	else if (code == -EINVAL && attr->build_id)
		attr->build_id = 0; /* Linux 5.12 */
	else if (code == -EINVAL && attr->ksymbol)
		attr->ksymbol = attr->bpf_event = 0; /* Linux 5.1 */
	else if (code == -EACCES && tid > 0 && !attr->exclude_kernel &&
		 attr->type != PERF_TYPE_TRACEPOINT)
		attr->exclude_kernel = attr->exclude_hv = 1;
	else if (spec->most_precise && attr->precise_ip && code != -ESRCH)
		attr->precise_ip--;
	else
		return false;
	return true;
}

static int explain(int code, const struct ks_counter_request *request, struct ks_error *err)
{
	const char *name = request->spec->name;

	if (code == -EACCES || code == -EPERM)
		return ks_explain_refusal(name, err);
	if (code == -EOPNOTSUPP && request->attr.precise_ip)
		return ks_fail(err, -ENOENT,
			       "this machine cannot sample %s precisely; leave out :p", name);
	if (code == -ENOENT || code == -EOPNOTSUPP || code == -ENODEV)
		return ks_fail(err, -ENOENT, "this machine cannot %s %s; try -e cpu-clock",
			       request->attr.sample_period ? "sample" : "count", name);
	if (code == -ENOSYS)
		return ks_fail(err, code,
			       "this kernel has no perf_event; use one that was built "
			       "with CONFIG_PERF_EVENTS");
	if (code == -EMFILE)
		return ks_fail(err, code,
			       "%s needs more descriptors than `ulimit -n` allows; raise it, or "
			       "choose fewer events",
			       name);
	if (code == -ESRCH)
		return ks_fail(err, code,
			       "the process has ended; give -p the pid of a running VMM");
	return ks_fail(err, -EIO, "the kernel refuses event %s: %s; check its modifiers, -F and -c",
		       name, strerror(-code));
}

/* What is carried from one CPU or thread to the next. */
struct opening {
	const struct ks_counter_request *request;
	struct perf_event_attr attr;
	struct ks_pmus pmus;
	struct ks_attr *opened;
	int last_code;
};

/* Intel's hybrid CPUs have a PMU for each kind of core, which a generic event has to name. */
static uint64_t pmu_of_core(const struct ks_pmus *pmus, int32_t cpu)
{
	KS_VEC_FOR_EACH(pmu, pmus)
		if (!strncmp(pmu->name, "cpu_", 4) && ks_ints_contain(&pmu->core_cpus, cpu))
			return (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
	return 0;
}

/* Returns a descriptor, or the kernel's own errno, negated. */
static int open_event(struct opening *opening, int32_t cpu, int32_t tid, int leader_fd)
{
	for (;;) {
		struct perf_event_attr attr = opening->attr;

		attr.config |= pmu_of_core(&opening->pmus, cpu);

		long fd = syscall(SYS_perf_event_open, &attr, tid, cpu, leader_fd,
				  PERF_FLAG_FD_CLOEXEC);
		int code = -errno;

		if (fd >= 0)
			return (int)fd;
		if (opening->opened ||
		    !settle_for_less(&opening->attr, opening->request->spec, code, tid))
			return code;
	}
}

static int add_counter(struct ks_counters *counters, struct opening *opening, int32_t cpu,
		       int32_t tid, struct ks_attrs *attrs)
{
	const struct ks_event_spec *spec = opening->request->spec;
	uint64_t place = ks_key_of_pair((uint32_t)cpu, (uint32_t)tid);
	uintptr_t leader = (uintptr_t)ks_map_get(&counters->leaders, place);
	struct ks_counter counter = { .cpu = cpu, .tid = tid };

	if (spec->is_member && !leader)
		return 0;
	counter.fd =
		open_event(opening, cpu, tid, leader ? counters->list.items[leader - 1].fd : -1);
	/* A thread may end, and a CPU go offline, at any moment. */
	if (counter.fd == -ESRCH || counter.fd == -ENODEV) {
		opening->last_code = counter.fd;
		return 0;
	}
	KS_TRY(counter.fd);

	opening->opened = opening->opened ?: ks_attrs_add(attrs, &opening->attr, spec->name, false);
	counter.attr = opening->opened;
	ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.id);
	ks_attrs_add_id(attrs, counter.attr, counter.id);
	KS_VEC_PUSH(&counters->list, counter);
	if (!spec->is_member)
		ks_map_put(&counters->leaders, place, (void *)counters->list.len);
	return 0;
}

static int add_counters(struct ks_counters *counters, struct opening *opening,
			struct ks_attrs *attrs)
{
	const struct ks_ints *served = &opening->request->spec->cpus;

	KS_VEC_FOR_EACH(tid, opening->request->tids)
		KS_VEC_FOR_EACH(cpu, opening->request->cpus)
			if (*cpu < 0 || !served->len || ks_ints_contain(served, *cpu))
				KS_TRY(add_counter(counters, opening, *cpu, *tid, attrs));
	return opening->opened ? 0 : opening->last_code;
}

int ks_counters_open(struct ks_counters *counters, const struct ks_counter_request *request,
		     struct ks_attrs *attrs, struct ks_notes *notes, struct ks_error *err)
{
	struct opening opening = { request, request->attr, .last_code = -ENODEV };

	opening.attr.size = sizeof(opening.attr);
	/* A member runs whenever its leader does. */
	if (request->spec->is_member)
		opening.attr.disabled = opening.attr.enable_on_exec = 0;
	else
		ks_map_fini(&counters->leaders);
	if (opening.attr.type == PERF_TYPE_HARDWARE || opening.attr.type == PERF_TYPE_HW_CACHE)
		ks_pmus_init(&opening.pmus);
	ks_make_room_for_descriptors(counters->list.len + request->cpus->len * request->tids->len);

	int code = add_counters(counters, &opening, attrs);

	ks_pmus_fini(&opening.pmus);
	if (code)
		return explain(code, request, err);
	if (opening.attr.exclude_kernel && !request->attr.exclude_kernel)
		ks_warn(notes, "without root, only the host's user space is seen, and no guest");
	return 0;
}

static int map_rings(struct ks_counters *counters, size_t pages)
{
	KS_SCOPED(ks_map) by_cpu = { 0 };
	KS_SCOPED(ks_map) ring_owners = { 0 };

	KS_VEC_FOR_EACH(counter, &counters->list) {
		bool tracks = counter->attr == counters->tracker;
		uint64_t ring_key = ks_key_of_pair(tracks, (uint32_t)counter->cpu);
		const struct ks_counter *neighbour = ks_map_get(&by_cpu, (uint32_t)counter->cpu);
		const struct ks_counter *owner = ks_map_get(&ring_owners, ring_key);

		counter->cpu_index = neighbour ? neighbour->cpu_index : by_cpu.len;
		ks_map_put(&by_cpu, (uint32_t)counter->cpu, counter);
		if (!owner) {
			ks_map_put(&ring_owners, ring_key, counter);
			KS_TRY(ks_ring_map(KS_VEC_ADD(&counters->rings), counter->fd,
					   tracks ? counters->tracker_pages : pages));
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
		counters->rings.len = 0;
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

void ks_counters_enable(const struct ks_counters *counters, const struct ks_attr *attr, bool on)
{
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (!attr || counter->attr == attr)
			ioctl(counter->fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void ks_counters_start(const struct ks_counters *counters)
{
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (counter->attr->perf.disabled && !counter->attr->perf.enable_on_exec)
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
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
